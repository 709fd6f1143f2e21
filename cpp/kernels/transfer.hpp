// Moves data between callers' arrays and panels, converting and scaling on the way.
#pragma once

#include "kernels/panels.hpp"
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
// column 0 on. Leaves the padding alone.
template <class T>
void gather(const Table& table, RowSelection rows, Range cols, PanelMatrix<T>& target,
            Index first_row = 0);

// Starts loading the rows of a small batch, whose step is too short to hide a wait for memory.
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
