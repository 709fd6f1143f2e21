#pragma once

#include "kernels/transfer.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// A caller's matrix as the right factor. Packing it would cost more than a product that uses each
// entry only a few times, so then the columns that fill whole vectors are read where they lie.
template <class T>
class RightFactor {
 public:
  RightFactor(const DenseView& matrix, Index uses, Team& team) : matrix_(matrix) {
    if (has_plain_rows<T>(matrix) && uses <= 2 * kTileRows) {
      in_place_ = matrix.cols % kLanes<T> == 0 ? matrix.cols
                                               : matrix.cols / kPanelWidth<T> * kPanelWidth<T>;
    }
    if (in_place_ == matrix.cols) return;
    packed_ = PanelMatrix<T>(matrix.rows, matrix.cols - in_place_, Contents::unset);
    constexpr Index kStep = 96;
    team.run(ceil_div(matrix.rows, kStep), matrix.rows * packed_.cols() * 8,
             [&](Index task, int /*thread*/) {
               const Range rows = nth_block(task, kStep, matrix.rows);
               gather(matrix, rows, {in_place_, matrix.cols}, packed_, rows.begin);
             });
  }

  [[nodiscard]] Index cols() const { return matrix_.cols; }

  [[nodiscard]] Strip<const T> strip(Index col) const {
    if (col >= in_place_) return {packed_.at(0, col - in_place_)};
    return plain_rows<T>(matrix_, 0, col);
  }

 private:
  DenseView matrix_;
  Index in_place_ = 0;
  PanelMatrix<T> packed_;
};

}  // namespace eigencoder
