// The mean of the centres whose numbers are in a row; with a second input, of their squared
// differences from its row.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Recall final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Recall(Binder<Word>& node)
      : Op<Word>(node),
        numbers_(node.input(0)),
        rows_(node.input_count() > 1 ? &node.input(1) : nullptr),
        centres_(node.required("centres", 0, node.shape_of("centres").cols)) {
    expect(rows_ == nullptr || rows_->width == centres_.cols(), "the centres do not fit the rows");
    node.output.width = centres_.cols();
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, centres_.cols()};
    frame.for_row_blocks(cols.size() * numbers_.width, [&](Range rows) {
      std::vector<Index> chosen(numbers_.width);
      for (Index row = rows.begin; row < rows.end; ++row) {
        for (Index i = 0; i < numbers_.width; ++i) {
          chosen[i] = checked_index(*frame[numbers_].at(row, i), centres_.rows());
        }
        rows_ == nullptr ? average<false>(frame, row, chosen) : average<true>(frame, row, chosen);
      }
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  template <bool Squared>
  void average(Frame<Word>& frame, Index row, std::span<const Index> chosen) const {
    const auto centres = centres_.view();
    const auto to = frame[this->output_].view();
    const auto from = Squared ? frame[*rows_].view() : to;
    const T share = 1 / static_cast<T>(chosen.size());
    for (Index col = 0, end = centres_.cols(); col < end; col += kLanes<T>) {
      Vec<T> total = T{0};
      for (const Index centre : chosen) {
        const Vec<T> term = centres.load(centre, col) - (Squared ? from.load(row, col) : T{0});
        total = total + (Squared ? term * term : term);
      }
      to.store(row, col, total * share);
    }
  }

  const Value<Word>& numbers_;
  const Value<Word>* rows_;
  PanelMatrix<T> centres_;
};

const Registration<Recall> kRecall("recall");

}  // namespace
}  // namespace eigencoder
