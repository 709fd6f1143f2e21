// A matrix together with the forms in which products read it. A word's numbers must be neighbours
// along the depth, which is a row or a column depending on the product.
#pragma once

#include <utility>

#include "kernels/panels.hpp"

namespace eigencoder {

// Where a word is one number, both forms are the matrix itself.
template <class Word>
class Factor : public PanelMatrix<Word> {
 public:
  Factor() = default;
  explicit Factor(PanelMatrix<Word> matrix) : PanelMatrix<Word>(std::move(matrix)) {}

  // Words of neighbouring columns, and of neighbouring rows.
  [[nodiscard]] const PanelMatrix<Word>& across() const { return *this; }
  [[nodiscard]] const PanelMatrix<Word>& down() const { return *this; }

  // Brings both forms up to date for a block, which starts at a panel. The rows start at an even
  // one, and may end at an odd one only if no row after them counts.
  void refresh(Range /*rows*/, Range /*cols*/) {}
};

#ifdef __AVX512BF16__

template <>
class Factor<BfloatWord> : public Factor<float> {
 public:
  Factor() = default;
  explicit Factor(PanelMatrix<float> matrix)
      : Factor<float>(std::move(matrix)),
        across_(rows(), words_for<BfloatWord>(cols())),
        down_(words_for<BfloatWord>(rows()), cols()) {
    refresh({0, rows()}, {0, cols()});
  }

  [[nodiscard]] const PanelMatrix<BfloatWord>& across() const { return across_; }
  [[nodiscard]] const PanelMatrix<BfloatWord>& down() const { return down_; }

  void refresh(Range rows, Range cols) {
    constexpr Index kStep = kLanes<float>;
    const auto values = std::as_const(*this).view();
    const auto across = across_.view();
    const auto down = down_.view();
    const Vec<float> zero = 0.0F;
    for (Index col = cols.begin; col < cols.end; col += 2 * kStep) {
      // Padding may hold NaN, and would share a word with the last number of an odd depth.
      const Vec<float> left_mask = Vec<float>::first_lanes(cols.end - col);
      const Vec<float> right_mask = Vec<float>::first_lanes(cols.end - col - kStep);
      for (Index row = rows.begin; row < rows.end; row += 2) {
        const bool paired = row + 1 < rows.end;
        const Vec<float> left = left_mask & values.load(row, col);
        const Vec<float> right = right_mask & values.load(row, col + kStep);
        const Vec<float> next_left = paired ? left_mask & values.load(row + 1, col) : zero;
        const Vec<float> next_right =
            paired ? right_mask & values.load(row + 1, col + kStep) : zero;
        across.store(row, col / 2, concatenate(left, right));
        across.store(row + 1, col / 2, concatenate(next_left, next_right));
        down.store(row / 2, col, interleave(left, next_left));
        down.store(row / 2, col + kStep, interleave(right, next_right));
      }
    }
  }

 private:
  PanelMatrix<BfloatWord> across_;
  PanelMatrix<BfloatWord> down_;
};

#endif

}  // namespace eigencoder
