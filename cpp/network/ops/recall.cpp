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
      Scratch<Index> chosen(rows.size() * numbers_.width);
      Index* next = chosen.data();
      for (Index row = rows.begin; row < rows.end; ++row) {
        for (Index i = 0; i < numbers_.width; ++i) {
          *next++ = checked_index(*frame[numbers_].at(row, i), centres_.rows());
        }
      }
      // A panel at a time, which stays in cache for all the rows.
      for (Index panel = 0; panel < centres_.panels(); ++panel) {
        const Range own = centres_.panel_cols(panel);
        rows_ == nullptr ? average<false>(frame, rows, own, chosen.data())
                         : average<true>(frame, rows, own, chosen.data());
      }
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  template <bool Squared>
  void average(Frame<Word>& frame, Range rows, Range cols, const Index* chosen) const {
    constexpr Index kWidth = kPanelWidth<T>;
    const Index count = numbers_.width;
    const T share = 1 / static_cast<T>(count);
    const T* centres = centres_.at(0, cols.begin);
    const Index ahead = cols.end < centres_.cols() ? centres_.panel_stride() : 0;
    T* to = frame[this->output_].at(rows.begin, cols.begin);
    const T* from = Squared ? frame[*rows_].at(rows.begin, cols.begin) : to;
    for (Index row = 0; row < rows.size(); ++row, chosen += count) {
      std::array<Vec<T>, kTileVectors> totals;
      totals.fill(T{0});
      for (Index i = 0; i < count; ++i) {
        __builtin_prefetch(centres + chosen[i] * kWidth + ahead);
#pragma GCC unroll 4
        for (Index v = 0; v < kTileVectors; ++v) {
          Vec<T> term = Vec<T>::load(centres + chosen[i] * kWidth + v * kLanes<T>);
          if constexpr (Squared) term = term - Vec<T>::load(from + row * kWidth + v * kLanes<T>);
          totals[v] = Squared ? fma(term, term, totals[v]) : totals[v] + term;
        }
      }
#pragma GCC unroll 4
      for (Index v = 0; v < kTileVectors; ++v) {
        (totals[v] * share).store(to + row * kWidth + v * kLanes<T>);
      }
    }
  }

  const Value<Word>& numbers_;
  const Value<Word>* rows_;
  PanelMatrix<T> centres_;
};

const Registration<Recall> kRecall("recall");

}  // namespace
}  // namespace eigencoder
