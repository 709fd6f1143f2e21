// What a solver must know of a matrix that is said to be symmetric, in one pass.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

struct Symmetry {
  double squares = 0;  // of all entries
  double gap = 0;      // the largest between an entry and its mirror image
  double least_diagonal = std::numeric_limits<double>::infinity();  // in size
};

template <class T>
Symmetry symmetry_of_rows(const DenseView& matrix, Range rows) {
  const auto at = [&](Index i, Index j) -> double {
    T entry;
    std::memcpy(&entry, matrix.data + i * matrix.row_stride + j * matrix.col_stride, sizeof(T));
    return entry;
  };
  Symmetry found;
  for (Index j = 0; j < rows.end; ++j) {
    double squares = 0;
    double gap = 0;
    for (Index i = std::max(j + 1, rows.begin); i < rows.end; ++i) {
      const double below = at(i, j);
      const double above = at(j, i);
      squares += below * below + above * above;
      gap = std::max(gap, std::abs(below - above));
    }
    found.squares += squares;
    found.gap = std::max(found.gap, gap);
  }
  for (Index i = rows.begin; i < rows.end; ++i) {
    found.squares += at(i, i) * at(i, i);
    found.least_diagonal = std::min(found.least_diagonal, std::abs(at(i, i)));
  }
  return found;
}

// Of a square float32 or float64 matrix with any strides.
inline Symmetry symmetry_of(const DenseView& matrix, Resources resources) {
  constexpr Index kRows = 16;
  const Index work = 4 * matrix.rows * matrix.rows;
  std::vector<Symmetry> parts(ceil_div(matrix.rows, kRows));
  Team team(resources_for(work, resources));
  team.run(std::ssize(parts), work, [&](Index task, int /*thread*/) {
    parts[task] = with_float_type(matrix.dtype, [&]<class T>(T /*type*/) {
      return symmetry_of_rows<T>(matrix, nth_block(task, kRows, matrix.rows));
    });
  });
  Symmetry whole;
  for (const Symmetry& part : parts) {
    whole = {whole.squares + part.squares, std::max(whole.gap, part.gap),
             std::min(whole.least_diagonal, part.least_diagonal)};
  }
  return whole;
}

}  // namespace eigencoder
