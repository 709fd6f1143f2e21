// Each cell's weighted squared error, from rows and what was expected of them.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class CellErrors final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit CellErrors(Binder<Word>& node)
      : Op<Word>(node),
        observed_(node.input(0)),
        expected_(node.input(1)),
        weights_(node.required("weights", 1, observed_.width)) {
    expect(expected_.width == observed_.width, "the expected rows do not fit the observed ones");
    node.output.width = observed_.width;
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, observed_.width};
    PanelMatrix<T>& errors = frame[this->output_];
    frame.for_row_blocks(cols.size(), [&](Range rows) {
      for_each_vector<T>(rows, cols,
                         [x = frame[observed_].view(), y = frame[expected_].view(),
                          weights = weights_.view(), to = errors.view()](Index row, Index col) {
                           const Vec<T> error = x.load(row, col) - y.load(row, col);
                           to.store(row, col, error * error * weights.load(0, col));
                         });
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  const Value<Word>& observed_;
  const Value<Word>& expected_;
  PanelMatrix<T> weights_;
};

const Registration<CellErrors> kCellErrors("cell_errors");

}  // namespace
}  // namespace eigencoder
