#pragma once

#include "kernels/sparse_product.hpp"
#include "kernels/transfer.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// In sparse products, more uses of each entry repay an aligned copy.
inline constexpr Index kMostUsesInPlace = 192;

// A caller's matrix as the right factor. It is read where it lies if it can be, and is otherwise
// copied as it is needed, so that each copy is used while it is in cache.
template <class T>
class RightFactor {
 public:
  explicit RightFactor(const DenseView& matrix) : matrix_(matrix) {
    if (has_plain_rows<T>(matrix)) {
      const bool whole = kMaskedLoads || matrix.cols % kLanes<T> == 0;
      in_place_ = whole ? matrix.cols : matrix.cols / kPanelWidth<T> * kPanelWidth<T>;
    }
  }

  // Copies once, ahead of several products: what cannot be read in place, or else `everything`.
  void prepare(bool everything, Team& team);

  [[nodiscard]] Index cols() const { return matrix_.cols; }

  // output[:rows, cols] for sparse rows, which needs `prepare`.
  void multiply(const SparseRows<T>& input, Range cols, PanelMatrix<T>& output) const;

  // output[:rows, cols] = input[:rows] * this[:, cols], where `cols` starts at a panel. The bits
  // are those of a product with a packed copy.
  void multiply(const PanelMatrix<T>& input, Index rows, Range cols, PanelMatrix<T>& output,
                Lookahead* lookahead) const;

 private:
  // One panel's columns, which are in place or prepared.
  [[nodiscard]] Strip<const T> strip(Index row, Index col) const {
    if (col < in_place_) return plain_rows<T>(matrix_, row, col);
    return {packed_.at(row, col - in_place_)};
  }

  DenseView matrix_;
  Index in_place_ = 0;  // leading columns
  PanelMatrix<T> packed_;
};

}  // namespace eigencoder
