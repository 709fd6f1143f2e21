// The sum of each field's own loss. The third input has NaN where the network was not shown a cell.
#include "network/heads.hpp"
#include "network/loss.hpp"

namespace eigencoder {
namespace {

template <class Word>
class FieldLoss final : public Loss<Word> {
 public:
  using T = SumOf<Word>;

  explicit FieldLoss(Binder<Word>& node)
      : Loss<Word>(node),
        seen_(node.input(2)),
        heads_(node, this->cols(), this->target_.width),
        shown_(static_cast<T>(node.options.number("shown"))),
        rises_(heads_.marks.size()),
        falls_(heads_.marks.size()) {
    expect(seen_.width == this->target_.width, "the shown rows do not fit the targets");
    for (const Logits<T>& head : heads_.others) {
      for (Index col = head.outputs.begin + 1; col < head.outputs.end; ++col) {
        rises_[col] = 1 / (heads_.marks[col] - heads_.marks[col - 1]);
        falls_[col - 1] = -rises_[col];
      }
    }
  }

  [[nodiscard]] Work work() const override { return {.total = 8 * kElementWork * this->cols()}; }

  void forward(Frame<Word>& frame) const override {
    const Index cols = this->cols();
    const PanelMatrix<T>& outputs = frame[this->prediction_];
    const Rows given{frame[this->target_], frame[seen_]};
    this->measure_rows(frame, [&](Index row, PanelMatrix<T>* delta, T weight) {
      const auto [z, slopes] = heads_.unpack(outputs, row);
      T loss = of_lines(given, row, z, slopes);
      loss += of_logits(given, row, z, slopes);
      for (Index col = 0; delta != nullptr && col < cols; col += kLanes<T>) {
        const Vec<T> inside = Vec<T>::first_lanes(cols - col);
        delta->store(row, col, inside & (Vec<T>::load(slopes + col) * weight));
      }
      return loss;
    });
  }

 private:
  struct Rows {
    const PanelMatrix<T>& targets;
    const PanelMatrix<T>& seen;
  };

  [[nodiscard]] T weight_of(const Rows& given, Index row, Index field) const {
    return std::isnan(*given.seen.at(row, field)) ? 1 : shown_;
  }

  T of_lines(const Rows& given, Index row, const T* z, T* slopes) const {
    T total = 0;
    for (Index col = 0; col < std::ssize(heads_.lines); ++col) {
      const Line<T>& line = heads_.lines[col];
      const T x = *given.targets.at(row, line.field);
      const T error = std::isnan(x) ? 0 : line.centre + line.width * z[col] - x;
      const T weighted = line.share * weight_of(given, row, line.field) * error;
      slopes[col] = 2 * line.width * weighted;
      total += weighted * error;
    }
    return total;
  }

  // Where a cell lies among the head's marks. It is NaN for a gap and for a level without a code.
  static T position(const Logits<T>& head, T cell) {
    if (!head.is_digit()) return cell;
    if (!(cell >= 0 && cell < static_cast<T>(head.levels))) {
      return std::numeric_limits<T>::quiet_NaN();
    }
    const auto whole = static_cast<std::uint32_t>(cell) / static_cast<std::uint32_t>(head.unit);
    return static_cast<T>(whole % static_cast<std::uint32_t>(head.outputs.size()));
  }

  // Each head's stores run into the next one's place, which that one then writes over.
  T of_logits(const Rows& given, Index row, const T* z, T* slopes) const {
    T total = 0;
    Vec<T> shortfalls = T{0};
    for (const Logits<T>& head : heads_.others) {
      const auto [begin, end] = head.outputs;
      const T x = position(head, *given.targets.at(row, head.field));
      if (std::isnan(x)) {
        for (Index col = begin; col < end; col += kLanes<T>) Vec<T>(T{0}).store(slopes + col);
        continue;
      }
      const T weight = head.share * weight_of(given, row, head.field);
      const Odds<T> odds = write_odds(z, head.outputs, slopes);
      for (Index col = begin; col < end; col += kLanes<T>) {
        const Vec<T> offset = x - Vec<T>::load(&heads_.marks[col]);
        const Vec<T> drop =
            min(offset * Vec<T>::load(&rises_[col]), offset * Vec<T>::load(&falls_[col]));
        const Vec<T> inside = Vec<T>::first_lanes(end - col);
        const Vec<T> target = max(drop + T{1}, T{0}) * weight;
        (Vec<T>::load(slopes + col) * (weight / odds.total) - target).store(slopes + col);
        shortfalls = shortfalls + (inside & (target * (odds.shift - Vec<T>::load(z + col))));
      }
      total += weight * std::log(odds.total);
    }
    return total + sum(shortfalls);
  }

  const Value<Word>& seen_;
  Heads<T> heads_;
  T shown_;
  // A logit's target is a tent over its mark, with these slopes.
  std::vector<T> rises_;
  std::vector<T> falls_;
};

const Registration<FieldLoss> kFieldLoss("field_loss");

}  // namespace
}  // namespace eigencoder
