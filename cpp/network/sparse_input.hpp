// Keeps scaled sparse rows sparse. Each is one dense row that all have in common, the scaled zeros,
// plus entries of its own. Where a column's shift dwarfs a row, as a timestamp's does, the two
// parts would cancel, so such a column is left out of the common row and given to every row in
// full.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/sparse_product.hpp"
#include "kernels/views.hpp"

namespace eigencoder {

// Null unless the table is one sparse matrix.
inline const SparseView* sole_sparse_part(const Table& table) {
  return table.parts.size() == 1 ? std::get_if<SparseView>(table.parts.data()) : nullptr;
}

template <class T>
struct SparseBlock {
  std::vector<T> values;
  std::vector<std::int32_t> columns;
  std::vector<std::int64_t> starts;
};

template <class T>
class SparseInput {
 public:
  SparseInput(const SparseView& matrix, Scaling scaling, bool gaps)
      : matrix_(matrix), scaling_(scaling), gaps_(gaps) {
    if (scaling.shift == nullptr) return;
    const double limit = kDwarfs * smallest_square_norm();
    common_row_ = PanelMatrix<T>(1, matrix.cols, Contents::unset);
    for (std::int32_t col = 0; col < matrix.cols; ++col) {
      const double zero = scaled(0, col);
      const bool full = zero * zero > limit;
      if (full) full_columns_.push_back(col);
      *common_row_.at(0, col) = full ? 0 : static_cast<T>(zero);
    }
  }

  // Empty without a shift.
  [[nodiscard]] const PanelMatrix<T>& common_row() const { return common_row_; }

  // The rows' own entries, kept in `block`.
  SparseRows<T> read(Range rows, SparseBlock<T>& block) const {
    const std::int64_t* starts = matrix_.row_starts + rows.begin;
    const Index stored = starts[rows.size()] - starts[0];
    if (full_columns_.empty()) {
      block.values.resize(stored);
      block.starts.resize(rows.size() + 1);
      for (Index i = 0; i <= rows.size(); ++i) block.starts[i] = starts[i] - starts[0];
      scale_entries({starts[0], starts[rows.size()]}, block.values.data());
      return {block.values.data(), matrix_.columns + starts[0], block.starts.data(), rows.size()};
    }
    const Index most = stored + rows.size() * std::ssize(full_columns_);
    block.values.resize(most);
    block.columns.resize(most);
    block.starts.assign(1, 0);
    Index count = 0;
    const auto put = [&](std::int32_t col, double value) {
      block.columns[count] = col;
      block.values[count++] = static_cast<T>(value);
    };
    for (Index row = 0; row < rows.size(); ++row) {
      Index entry = starts[row];
      const Index end = starts[row + 1];
      const auto put_stored_before = [&](Index limit) {
        for (; entry < end && matrix_.columns[entry] < limit; ++entry) {
          put(matrix_.columns[entry], beyond_zero(value(entry), matrix_.columns[entry]));
        }
      };
      for (const std::int32_t col : full_columns_) {
        put_stored_before(col);
        const bool present = entry < end && matrix_.columns[entry] == col;
        put(col, scaled(present ? value(entry++) : 0, col));
      }
      put_stored_before(matrix_.cols);
      block.starts.push_back(count);
    }
    return {block.values.data(), block.columns.data(), block.starts.data(), rows.size()};
  }

 private:
  static constexpr double kDwarfs = 4;  // as a ratio of squares

  [[nodiscard]] double shift(Index col) const {
    return scaling_.shift != nullptr ? scaling_.shift[col] : 0;
  }
  [[nodiscard]] double factor(Index col) const {
    return scaling_.factor != nullptr ? scaling_.factor[col] : 1;
  }
  [[nodiscard]] double limited(double x, Index col) const {
    if (scaling_.lowest == nullptr || !std::isfinite(x)) return x;
    return std::min(std::max(x, scaling_.lowest[col]), scaling_.highest[col]);
  }
  [[nodiscard]] double scaled(double x, Index col) const {
    return (limited(x, col) - shift(col)) * factor(col);
  }
  [[nodiscard]] double beyond_zero(double x, Index col) const {
    return (limited(x, col) - limited(0, col)) * factor(col);
  }

  // A gap stands for the value that scales to zero.
  [[nodiscard]] double value(Index entry) const {
    const double x = matrix_.values[entry];
    return gaps_ && std::isnan(x) ? shift(matrix_.columns[entry]) : x;
  }

  [[gnu::flatten]] void scale_entries(Range entries, T* __restrict scaled) const {
    for (Index entry = entries.begin; entry < entries.end; ++entry) {
      *scaled++ = static_cast<T>(beyond_zero(value(entry), matrix_.columns[entry]));
    }
  }

  // A lower bound for the scaled rows. It is sharp only while some column may dwarf them.
  [[nodiscard]] double smallest_square_norm() const {
    double total = 0;
    double largest = 0;
    for (Index col = 0; col < matrix_.cols; ++col) {
      const double square = scaled(0, col) * scaled(0, col);
      total += square;
      largest = std::max(largest, square);
    }
    double smallest = largest / kDwarfs;
    for (Index row = 0; row < matrix_.rows; ++row) {
      double stored = 0;
      double zeros = total * (1 - 1e-9);  // less the rounding of the subtractions below
      for (Index entry = matrix_.row_starts[row];
           entry < matrix_.row_starts[row + 1] && stored < smallest; ++entry) {
        const Index col = matrix_.columns[entry];
        stored += scaled(value(entry), col) * scaled(value(entry), col);
        zeros -= scaled(0, col) * scaled(0, col);
      }
      smallest = std::min(smallest, stored + std::max(zeros, 0.0));
    }
    return smallest;
  }

  SparseView matrix_;
  Scaling scaling_;
  bool gaps_;
  PanelMatrix<T> common_row_;
  std::vector<std::int32_t> full_columns_;
};

}  // namespace eigencoder
