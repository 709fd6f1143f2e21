// Moves data between callers' arrays and panels, converting and scaling on the way.
#pragma once

#include "kernels/product.hpp"
#include "kernels/views.hpp"

namespace eigencoder {

// Rows of a table: those listed in `order`, or else consecutive ones.
struct RowSelection {
  Range range;
  const std::int64_t* order = nullptr;

  [[nodiscard]] Index size() const { return range.size(); }
  Index operator[](Index i) const { return order ? order[range.begin + i] : range.begin + i; }
  [[nodiscard]] RowSelection slice(Range part) const {
    return {{range.begin + part.begin, range.begin + part.end}, order};
  }
};

// Writes the scaled columns `cols` of the selected rows to `target`, from row `first_row` and
// column 0 on.
template <class T>
void gather(const Table& table, RowSelection rows, Range cols, PanelMatrix<T>& target,
            Index first_row = 0);

// The memory that consecutive rows occupy; empty unless they are one dense run.
std::span<const std::byte> memory_of(const Table& table, Range rows);

// Whether a product can read the matrix's rows as they are.
template <class T>
bool has_plain_rows(const DenseView& matrix) {
  return matrix.dtype == kDtypeOf<T> && matrix.col_stride == sizeof(T) &&
         matrix.row_stride % Index{sizeof(T)} == 0 &&
         reinterpret_cast<std::uintptr_t>(matrix.data) % sizeof(T) == 0;
}

template <class T>
Strip<const T> plain_rows(const DenseView& matrix, Index row, Index col) {
  return {reinterpret_cast<const T*>(matrix.data + row * matrix.row_stride) + col,
          matrix.row_stride / Index{sizeof(T)}};
}

// Starts loading the rows, if they are few enough not to stall on it.
void prefetch(const Table& table, RowSelection rows);

// Gathers from a plain matrix.
template <class T>
void gather(const DenseView& matrix, Range rows, Range cols, PanelMatrix<T>& target,
            Index first_row = 0);

template <class T>
PanelMatrix<T> pack(const DenseView& matrix) {
  PanelMatrix<T> panels(matrix.rows, matrix.cols);
  gather(matrix, {0, matrix.rows}, {0, matrix.cols}, panels);
  return panels;
}

// Writes the first rows of `source` to `rows` of `output`, as value * factor + shift.
template <class T>
void unpack(const PanelMatrix<T>& source, const Output& output, Range rows, Scaling undo = {});

}  // namespace eigencoder
