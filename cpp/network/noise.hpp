#pragma once

#include "kernels/panels.hpp"
#include "kernels/random.hpp"
#include "network/spec.hpp"

namespace eigencoder {

template <class T>
Vec<T> fill_gaps(Vec<T> x) {
  return is_number(x) & x;
}

template <class T>
void fill_gaps(PanelMatrix<T>& matrix, Range rows) {
  for_each_vector<T>(rows, {0, matrix.cols()}, [x = matrix.view()](Index row, Index col) {
    x.store(row, col, fill_gaps(x.load(row, col)));
  });
}

// Inverted dropout. The backward pass draws the same factors again instead of storing them.
template <class T>
class Dropout {
 public:
  Dropout(double rate, RandomField random, Index cols)
      : rate_(static_cast<T>(rate)), boost_(1 / (1 - rate_)), random_(random), cols_(cols) {}

  [[nodiscard]] bool active() const { return rate_ > 0; }
  [[nodiscard]] T kept_share() const { return 1 - rate_; }

  void apply(PanelMatrix<T>& matrix, Range rows, Range cols) const {
    if (!active()) return;
    for_each_vector<T>(rows, cols, [*this, x = matrix.view()](Index row, Index col) {
      const Vec<T> kept = rate_ < random_.uniform<T>(row * cols_ + col);
      x.store(row, col, kept & (x.load(row, col) * boost_));
    });
  }

 private:
  T rate_;
  T boost_;
  RandomField random_;
  Index cols_;
};

// Writes a corrupted copy of rows of `clean`. See TrainingSettings for the table's rows.
template <class T>
void corrupt(const PanelMatrix<T>& clean, Range rows, Noise noise, const PanelMatrix<T>& levels,
             RandomField random, PanelMatrix<T>& noisy) {
  const Index cols = clean.cols();
  const auto table = levels.view();
  const auto run = [&](const auto& change) {
    for_each_vector<T>(
        rows, {0, cols}, [=, from = clean.view(), to = noisy.view()](Index row, Index col) {
          to.store(row, col, fill_gaps(change(from.load(row, col), row * cols + col, col)));
        });
  };
  switch (noise) {
    case Noise::none:
      return run([](Vec<T> x, Index /*position*/, Index /*col*/) { return x; });
    case Noise::masking:
      return run([=](Vec<T> x, Index position, Index col) {
        return (table.load(0, col) < random.uniform<T>(position)) & x;
      });
    case Noise::gaussian:
      return run([=](Vec<T> x, Index position, Index col) {
        return fma(random.normal<T>(position), table.load(0, col), x);
      });
    case Noise::salt_and_pepper:
      return run([=](Vec<T> x, Index position, Index col) {
        const Vec<T> level = table.load(0, col);
        const Vec<T> draw = random.uniform<T>(position);
        return select(draw < level,
                      select(draw + draw < level, table.load(1, col), table.load(2, col)), x);
      });
  }
}

}  // namespace eigencoder
