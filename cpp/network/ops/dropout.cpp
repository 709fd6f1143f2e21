// Inverted dropout. The backward pass draws the same factors again instead of storing them.
#include "network/elementwise.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Dropout final : public Elementwise<Word> {
 public:
  using T = SumOf<Word>;

  explicit Dropout(Binder<Word>& node)
      : Elementwise<Word>(node),
        rate_(static_cast<T>(node.options.number("rate"))),
        stream_(node.options.integer("stream")) {}

  void forward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    this->map_values(frame, rows, cols, thinning(frame.chunk));
  }
  void backward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    this->map_deltas(frame, rows, cols, thinning(frame.chunk));
  }

 private:
  [[nodiscard]] auto thinning(const Chunk& chunk) const {
    return [rate = rate_, boost = 1 / (1 - rate_),
            draws = Draws<T>(chunk, stream_, this->output_.width)](Vec<T> x, Index row, Index col) {
      return (rate < draws.uniform(row, col)) & (x * boost);
    };
  }

  T rate_;
  Index stream_;
};

const Registration<Dropout> kDropout("dropout");

}  // namespace
}  // namespace eigencoder
