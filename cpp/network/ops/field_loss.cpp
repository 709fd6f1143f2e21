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
        shown_(static_cast<T>(node.options.number("shown"))) {
    expect(seen_.width == this->target_.width, "the shown rows do not fit the targets");
  }

  [[nodiscard]] Work work() const override { return {.total = 8 * kElementWork * this->cols()}; }

  void forward(Frame<Word>& frame) const override {
    const Index cols = this->cols();
    const PanelMatrix<T>& outputs = frame[this->prediction_];
    const Rows given{frame[this->target_], frame[seen_]};
    this->measure_rows(frame, [&](Index row, PanelMatrix<T>* delta, T weight) {
      // A digit's outputs begin anywhere, so they are worked on outside the panels.
      thread_local std::vector<T> buffer;
      buffer.resize(std::max<std::size_t>(buffer.size(), 2 * (cols + 2 * kLanes<T>)));
      T* z = buffer.data();
      T* slopes = z + cols + 2 * kLanes<T>;
      for (Index col = 0; col < cols; col += kLanes<T>) outputs.load(row, col).store(z + col);
      T loss = of_numbers(given, row, z, slopes);
      loss += of_digits(given, row, z, slopes);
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

  [[nodiscard]] T share(const Rows& given, Index row, Index field) const {
    return std::isnan(*given.seen.at(row, field)) ? 1 : shown_;
  }

  T of_numbers(const Rows& given, Index row, const T* z, T* slopes) const {
    const Index count = std::ssize(heads_.numbers);
    Vec<T> total = T{0};
    for (Index col = 0; col < count; col += kLanes<T>) {
      std::array<T, kLanes<T>> targets{};
      std::array<T, kLanes<T>> shares{};
      for (Index lane = 0; lane < std::min(kLanes<T>, count - col); ++lane) {
        targets[lane] = *given.targets.at(row, heads_.numbers[col + lane]);
        shares[lane] = share(given, row, heads_.numbers[col + lane]);
      }
      const Vec<T> x = Vec<T>::load(targets.data());
      const Vec<T> counted = is_number(x) & Vec<T>::first_lanes(count - col);
      const Vec<T> scale = Vec<T>::load(shares.data()) * heads_.width(col) * T{2};
      const Vec<T> w = (x - heads_.centre(col)) / heads_.width(col);
      const Vec<T> root = sqrt(fma(w, w, T{1}));
      const Vec<T> size = log(abs(w) + root);
      const Vec<T> u = heads_.bend(Vec<T>::load(z + col), col);
      const Vec<T> up = exp(u) * T{0.5};
      const Vec<T> down = T{0.25} / up;
      const Vec<T> excess = up + down - root - w * (u - select(w < T{0}, -size, size));
      total = total + (counted & (scale * heads_.gain(col) * excess));
      (counted & (scale * (up - down - w))).store(slopes + col);
    }
    return sum(total);
  }

  // Each digit's stores run into the next one's place, which that one then writes over.
  T of_digits(const Rows& given, Index row, const T* z, T* slopes) const {
    T total = 0;
    for (const Digit& digit : heads_.digits) {
      const auto [begin, end] = digit.outputs;
      const T code = *given.targets.at(row, digit.field);
      if (!(code >= 0 && code < static_cast<T>(digit.levels))) {
        for (Index col = begin; col < end; col += kLanes<T>) Vec<T>(T{0}).store(slopes + col);
        continue;
      }
      Vec<T> top = z[begin];
      for (Index col = begin; col < end; col += kLanes<T>) {
        top = select(Vec<T>::first_lanes(end - col), max(top, Vec<T>::load(z + col)), top);
      }
      const T shift = largest(top);
      Vec<T> sums = T{0};
      for (Index col = begin; col < end; col += kLanes<T>) {
        const Vec<T> odds = Vec<T>::first_lanes(end - col) & exp(Vec<T>::load(z + col) - shift);
        odds.store(slopes + col);
        sums = sums + odds;
      }
      const T own = share(given, row, digit.field);
      const T odds = sum(sums);
      for (Index col = begin; col < end; col += kLanes<T>) {
        (Vec<T>::load(slopes + col) * (own / odds)).store(slopes + col);
      }
      const auto whole = static_cast<std::uint32_t>(code) / static_cast<std::uint32_t>(digit.unit);
      const Index chosen = begin + whole % static_cast<std::uint32_t>(end - begin);
      slopes[chosen] -= own;
      total += own * (shift + std::log(odds) - z[chosen]);
    }
    return total;
  }

  const Value<Word>& seen_;
  Heads<T> heads_;
  T shown_;
};

const Registration<FieldLoss> kFieldLoss("field_loss");

}  // namespace
}  // namespace eigencoder
