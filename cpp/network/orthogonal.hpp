// Muon's step (Jordan and others, 2024): the momentum with all its singular values brought near
// one.
#pragma once

#include <cmath>

#include "kernels/product.hpp"

namespace eigencoder {

template <class T>
void multiply_whole(const PanelMatrix<T>& a, const PanelMatrix<T>& b, PanelMatrix<T>& c) {
  for (Index panel = 0; panel < b.panels(); ++panel) {
    const Range cols = b.panel_cols(panel);
    multiply<T>(a, {0, a.rows()}, {0, a.cols()}, {b.at(0, cols.begin)}, cols.size(),
                {c.at(0, cols.begin)});
  }
}

// x times a polynomial in x^T x, by Newton and Schulz's iteration on that small matrix.
template <class T>
PanelMatrix<T> orthogonalised(const PanelMatrix<T>& x) {
  constexpr int kRounds = 5;
  constexpr std::array<T, 3> kPolynomial{3.4445, -4.7750, 2.0315};
  constexpr Index kWidth = kPanelWidth<T>;
  const Index size = x.cols();
  const Range all{0, size};
  PanelMatrix<T> gram(size, size);
  PanelMatrix<T> factor(size, size);
  PanelMatrix<T> product(size, size);
  PanelMatrix<T> spare(size, size);
  for (Index col = 0; col < size; col += kWidth) {
    for (Index row = 0; row < size; row += kWidth) {
      const PanelPair<T> pair{x.at(0, row), x.at(0, col)};
      multiply_transposed<T>({&pair, 1}, x.rows(), std::min(kWidth, size - row),
                             std::min(kWidth, size - col), {gram.at(row, col)});
    }
  }
  T trace = std::sqrt(std::numeric_limits<T>::min());
  for (Index i = 0; i < size; ++i) trace += *gram.at(i, i);
  for_each_vector<T>(all, all, [inverse = 1 / trace, a = gram.view()](Index row, Index col) {
    a.store(row, col, a.load(row, col) * inverse);
  });
  for (Index i = 0; i < size; ++i) *product.at(i, i) = 1 / std::sqrt(trace);
  for (int round = 0; round < kRounds; ++round) {
    multiply_whole(gram, gram, factor);
    for_each_vector<T>(all, all, [=, a = gram.view(), z = factor.view()](Index row, Index col) {
      z.store(row, col, fma(z.load(row, col), kPolynomial[2], a.load(row, col) * kPolynomial[1]));
    });
    for (Index i = 0; i < size; ++i) *factor.at(i, i) += kPolynomial[0];
    multiply_whole(product, factor, spare);
    std::swap(product, spare);
    if (round + 1 == kRounds) break;
    multiply_whole(gram, factor, spare);
    multiply_whole(factor, spare, gram);
  }
  PanelMatrix<T> result(x.rows(), size, Contents::unset);
  multiply_whole(x, product, result);
  return result;
}

}  // namespace eigencoder
