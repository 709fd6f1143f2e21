// Errors, in which each gap of the second input costs the row's average and at least its column's
// first cost; in a row of nothing but gaps, its column's second one.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class ChargeGaps final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit ChargeGaps(Binder<Word>& node)
      : Op<Word>(node),
        errors_(node.input(0)),
        marks_(node.input(1)),
        costs_(node.required("costs", 2, errors_.width)) {
    expect(marks_.width == errors_.width, "the errors do not fit the rows");
    node.output.width = errors_.width;
  }

  void forward(Frame<Word>& frame) const override {
    frame.for_row_blocks(errors_.width, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        charge(frame[errors_], frame[marks_], row, frame[this->output_]);
      }
      frame.finish(this->output_, rows, {0, errors_.width});
    });
  }

 private:
  void charge(const PanelMatrix<T>& errors, const PanelMatrix<T>& marks, Index row,
              PanelMatrix<T>& charged) const {
    Vec<T> totals = T{0};
    Vec<T> counts = T{0};
    for (Index col = 0; col < errors.cols(); col += kLanes<T>) {
      const Vec<T> present =
          is_number(marks.load(row, col)) & Vec<T>::first_lanes(errors.cols() - col);
      totals = totals + (present & errors.load(row, col));
      counts = counts + (present & T{1});
    }
    const T count = sum(counts);
    const Vec<T> average = sum(totals) / std::max<T>(count, 1);
    for (Index col = 0; col < errors.cols(); col += kLanes<T>) {
      const Vec<T> cost = max(average, costs_.load(count > 0 ? 0 : 1, col));
      charged.store(row, col, select(is_number(marks.load(row, col)), errors.load(row, col), cost));
    }
  }

  const Value<Word>& errors_;
  const Value<Word>& marks_;
  PanelMatrix<T> costs_;
};

const Registration<ChargeGaps> kChargeGaps("charge_gaps");

}  // namespace
}  // namespace eigencoder
