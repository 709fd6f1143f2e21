// Each row of the first input times its number in the second.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Times final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Times(Binder<Word>& node)
      : Op<Word>(node), rows_(node.input(0)), factors_(node.input(1)) {
    expect(factors_.width == 1, "the factors are no column");
    node.output.width = rows_.width;
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, rows_.width};
    frame.for_row_blocks(cols.size(), [&](Range rows) {
      for_each_vector<T>(rows, cols,
                         [from = frame[rows_].view(), factors = frame[factors_].view(),
                          to = frame[this->output_].view()](Index row, Index col) {
                           to.store(row, col, from.load(row, col) * *factors.at(row, 0));
                         });
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  const Value<Word>& rows_;
  const Value<Word>& factors_;
};

const Registration<Times> kTimes("times");

}  // namespace
}  // namespace eigencoder
