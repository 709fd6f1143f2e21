// The exponential of a clamped logarithm, so always positive and finite.
#include "network/elementwise.hpp"
#include "network/log_rate.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Rate final : public Elementwise<Word> {
 public:
  using T = SumOf<Word>;

  explicit Rate(Binder<Word>& node) : Elementwise<Word>(node, false) {}

  void forward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    this->map_values(frame, rows, cols, [](Vec<T> z, Index /*row*/, Index /*col*/) {
      constexpr auto kLargest = static_cast<T>(kLargestLogRate);
      return exp(min(max(z, -kLargest), kLargest));
    });
  }
};

const Registration<Rate> kRate("rate");

}  // namespace
}  // namespace eigencoder
