// Spreads each field over slots, each a ramp or a plateau in its value. See expand.py.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Expand final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Expand(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.input(0)),
        slots_(node.required("slots", kRows, node.shape_of("slots").cols)) {
    node.output.width = slots_.cols();
    for (Index col = 0; col < slots_.cols(); ++col) {
      const Index field = checked_index(*slots_.at(kField, col), input_.width);
      if (col % kLanes<T> == 0) first_runs_.push_back(std::ssize(runs_));
      if (col % kLanes<T> == 0 || field != runs_.back().field) runs_.push_back({field, 0});
      runs_.back().end_lane = col % kLanes<T> + 1;
    }
    first_runs_.push_back(std::ssize(runs_));
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, slots_.cols()};
    frame.for_row_blocks(cols.size(), [&](Range rows) {
      for (Index col = 0; col < cols.end; col += kLanes<T>) {
        spread(std::as_const(frame[input_]).view(), rows, col, frame[this->output_].view());
        shape(rows, col, frame[this->output_].view());
      }
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  enum Row : std::uint8_t {
    kField,
    kCentre,
    kPeriod,
    kLevel,
    kRise,
    kFall,
    kLow,
    kHigh,
    kBlank,
    kRows
  };

  // Neighbouring lanes of one vector that read the same field.
  struct Run {
    Index field;
    Index end_lane;
  };

  void spread(PanelView<const T> from, Range rows, Index col, PanelView<T> to) const {
    const Index last = first_runs_[col / kLanes<T> + 1] - 1;
    for (Index run = last; run >= first_runs_[col / kLanes<T>]; --run) {
      const Vec<T> lanes = Vec<T>::first_lanes(runs_[run].end_lane);
      const T* source = from.at(rows.begin, runs_[run].field);
      T* target = to.at(rows.begin, col);
      for (Index at = 0; at < rows.size() * kPanelWidth<T>; at += kPanelWidth<T>) {
        const Vec<T> x = source[at];
        (run == last ? x : select(lanes, x, Vec<T>::load(target + at))).store(target + at);
      }
    }
  }

  void shape(Range rows, Index col, PanelView<T> values) const {
    std::array<Vec<T>, kRows> own;
    for (Index row = 0; row < kRows; ++row) own[row] = slots_.load(row, col);
    const Vec<T> frequency = (T{0} < own[kPeriod]) & (T{1} / own[kPeriod]);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const Vec<T> x = values.load(row, col);
      Vec<T> t = x - own[kCentre];
      t = t - own[kPeriod] * rounded(t * frequency);
      const Vec<T> y = fma(own[kRise], t, own[kLevel]) - own[kFall] * abs(t);
      // An infinite value has become NaN, and passes the comparisons so that it is found.
      const Vec<T> clamped =
          select(y < own[kLow], own[kLow], select(own[kHigh] < y, own[kHigh], y));
      values.store(row, col, select(is_number(x), clamped, own[kBlank]));
    }
  }

  const Value<Word>& input_;
  PanelMatrix<T> slots_;
  std::vector<Run> runs_;
  std::vector<Index> first_runs_;  // of each vector, then their total
};

const Registration<Expand> kExpand("expand");

}  // namespace
}  // namespace eigencoder
