#pragma once

#include <limits>

#include "kernels/panels.hpp"

namespace eigencoder {

// The sum of exp(logit) over a row is total * exp(shift).
template <class T>
struct Normaliser {
  T shift;
  T total;
};

// Also writes the row's probabilities, unless their matrix is null.
template <class T>
Normaliser<T> softmax_row(const PanelMatrix<T>& logits, Index row, PanelMatrix<T>* probabilities) {
  const Index cols = logits.cols();
  const auto real = [&](Index col) { return Vec<T>::first_lanes(cols - col); };
  Vec<T> top = std::numeric_limits<T>::lowest();
  for (Index col = 0; col < cols; col += kLanes<T>) {
    top = select(real(col), max(top, logits.load(row, col)), top);
  }
  const T shift = largest(top);
  Vec<T> totals = T{0};
  for (Index col = 0; col < cols; col += kLanes<T>) {
    const Vec<T> odds = real(col) & exp(logits.load(row, col) - shift);
    if (probabilities != nullptr) probabilities->store(row, col, odds);
    totals = totals + odds;
  }
  const T total = sum(totals);
  for (Index col = 0; probabilities != nullptr && col < cols; col += kLanes<T>) {
    probabilities->store(row, col, probabilities->load(row, col) / total);
  }
  return {shift, total};
}

}  // namespace eigencoder
