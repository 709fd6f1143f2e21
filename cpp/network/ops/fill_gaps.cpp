// Puts zero in the place of NaN.
#include "network/elementwise.hpp"

namespace eigencoder {
namespace {

template <class Word>
class FillGaps final : public Elementwise<Word> {
 public:
  using T = SumOf<Word>;

  explicit FillGaps(Binder<Word>& node) : Elementwise<Word>(node, false) {
    node.output.sparse = node.input(0).sparse;
    node.output.sparse_gaps = true;
  }

  void forward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    this->map_values(frame, rows, cols,
                     [](Vec<T> x, Index /*row*/, Index /*col*/) { return is_number(x) & x; });
  }
};

const Registration<FillGaps> kFillGaps("fill_gaps");

}  // namespace
}  // namespace eigencoder
