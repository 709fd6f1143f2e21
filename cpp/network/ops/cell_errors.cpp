// Each cell's weighted squared error, from rows and what was expected of them. A gap stays NaN,
// unless there are gap costs: it then costs the row's average and at least its column's first
// one, and in a row of nothing but gaps its column's second one.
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
        weights_(node.required("weights", 1, observed_.width)),
        gap_costs_(node.constant("gap_costs", 2, observed_.width)) {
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
      for (Index row = rows.begin; gap_costs_.rows() > 0 && row < rows.end; ++row) {
        charge_gaps(errors, row);
      }
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  void charge_gaps(PanelMatrix<T>& errors, Index row) const {
    Vec<T> totals = T{0};
    Vec<T> counts = T{0};
    for (Index col = 0; col < errors.cols(); col += kLanes<T>) {
      const Vec<T> error = errors.load(row, col);
      const Vec<T> present = is_number(error) & Vec<T>::first_lanes(errors.cols() - col);
      totals = totals + (present & error);
      counts = counts + (present & T{1});
    }
    const T count = sum(counts);
    const Vec<T> average = sum(totals) / std::max<T>(count, 1);
    for (Index col = 0; col < errors.cols(); col += kLanes<T>) {
      const Vec<T> error = errors.load(row, col);
      const Vec<T> cost = max(average, gap_costs_.load(count > 0 ? 0 : 1, col));
      errors.store(row, col, select(is_number(error), error, cost));
    }
  }

  const Value<Word>& observed_;
  const Value<Word>& expected_;
  PanelMatrix<T> weights_;
  PanelMatrix<T> gap_costs_;
};

const Registration<CellErrors> kCellErrors("cell_errors");

}  // namespace
}  // namespace eigencoder
