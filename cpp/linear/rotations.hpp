// All eigenpairs of a small tridiagonal matrix by plane rotations: the implicit QL algorithm.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/panels.hpp"

namespace eigencoder {

// Rows a and b become cosine * a - sine * b and sine * a + cosine * b.
inline void rotate_rows(PanelView<double> rows, Index a, Index b, Range cols, double cosine,
                        double sine) {
  for (Index col = cols.begin; col < cols.end; col += kLanes<double>) {
    const Vec<double> first = rows.load(a, col);
    const Vec<double> second = rows.load(b, col);
    rows.store(a, col, fma(first, cosine, second * -sine));
    rows.store(b, col, fma(first, sine, second * cosine));
  }
}

// The matrix has a norm of about one. `d` is its diagonal and becomes the eigenvalues, in no order.
// e[i] joins rows i and i + 1; its last entry is spare. The rows of `vectors` are rotated along.
// Returns false if it does not converge.
inline bool diagonalize(double* d, double* e, Index size, PanelView<double> vectors) {
  constexpr double kEpsilon = std::numeric_limits<double>::epsilon();
  const auto negligible = [&](Index i) {
    return e[i] * e[i] <= kEpsilon * kEpsilon * std::abs(d[i] * d[i + 1]) + 1e-100;
  };
  Index sweeps_left = 30 * size;
  for (Index top = 0; top < size;) {
    Index bottom = top;
    while (bottom + 1 < size && !negligible(bottom)) ++bottom;
    if (bottom == top) {
      ++top;
      continue;
    }
    if (--sweeps_left < 0) return false;
    // Wilkinson's shift: the nearer eigenvalue of the top two rows.
    const double half_gap = (d[top + 1] - d[top]) / 2;
    const double square = e[top] * e[top];
    const double radius = std::copysign(std::sqrt(half_gap * half_gap + square), half_gap);
    double lead = d[bottom] - d[top] + square / (half_gap + radius);
    double sine = 1;
    double cosine = 1;
    double moved = 0;
    Index i = bottom;
    for (; i > top; --i) {
      const double bulge = sine * e[i - 1];
      const double coupling = cosine * e[i - 1];
      const double length = std::sqrt(bulge * bulge + lead * lead);
      if (length < 1e-145) break;  // the squares have underflowed, and the matrix splits here
      e[i] = length;
      cosine = lead / length;
      sine = bulge / length;
      const double below = d[i] - moved;
      const double turn = (d[i - 1] - below) * sine + cosine * (2 * coupling);
      moved = sine * turn;
      d[i] = below + moved;
      lead = cosine * turn - coupling;
      rotate_rows(vectors, i - 1, i, {0, size}, cosine, sine);
    }
    d[i] -= moved;
    e[i] = i == top ? lead : 0;
    e[bottom] = 0;
  }
  return true;
}

}  // namespace eigencoder
