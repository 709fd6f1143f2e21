#pragma once

#include <limits>

#include "kernels/panels.hpp"
#include "network/spec.hpp"

namespace eigencoder {

inline constexpr double kLeakySlope = 0.01;

// Softmax acts on whole rows, so entry by entry it is the identity.
template <Activation Kind, class T>
Vec<T> activate(Vec<T> z) {
  if constexpr (Kind == Activation::relu) return max(z, T{0});
  if constexpr (Kind == Activation::leaky_relu) return max(z, z * static_cast<T>(kLeakySlope));
  if constexpr (Kind == Activation::tanh) return tanh(z);
  if constexpr (Kind == Activation::sigmoid) return T{1} / (T{1} + exp(-z));
  return z;
}

// Carries a gradient back through the activation whose output was y.
template <Activation Kind, class T>
Vec<T> through_activation(Vec<T> gradient, Vec<T> y) {
  if constexpr (Kind == Activation::relu) return (T{0} < y) & gradient;
  if constexpr (Kind == Activation::leaky_relu) {
    return select(T{0} < y, gradient, gradient * static_cast<T>(kLeakySlope));
  }
  if constexpr (Kind == Activation::tanh) return gradient * (T{1} - y * y);
  if constexpr (Kind == Activation::sigmoid) return gradient * y * (T{1} - y);
  return gradient;
}

// Calls body.operator()<kind>(), so that the choice is made outside the loops.
template <class Body>
void with_activation(Activation kind, const Body& body) {
  switch (kind) {
    case Activation::relu:
      return body.template operator()<Activation::relu>();
    case Activation::leaky_relu:
      return body.template operator()<Activation::leaky_relu>();
    case Activation::tanh:
      return body.template operator()<Activation::tanh>();
    case Activation::sigmoid:
      return body.template operator()<Activation::sigmoid>();
    default:
      return body.template operator()<Activation::identity>();
  }
}

// Finishes a block of a layer's output that is still in cache. `bias` starts at the block.
template <class T>
void add_bias_and_activate(PanelMatrix<T>& z, Range rows, Range cols, const T* bias,
                           Activation kind) {
  with_activation(kind, [&]<Activation Kind> {
    for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
      const Vec<T> offset =
          load_first(bias + col - cols.begin, std::min(kLanes<T>, cols.end - col));
      T* entry = z.at(rows.begin, col);
      for (Index row = 0; row < rows.size(); ++row, entry += kPanelWidth<T>) {
        activate<Kind>(Vec<T>::load(entry) + offset).store(entry);
      }
    }
  });
}

// The sum of exp(logit) over a row is total * exp(shift).
template <class T>
struct Normaliser {
  T shift;
  T total;
};

// Turns a row of logits into probabilities.
template <class T>
Normaliser<T> softmax_row(PanelMatrix<T>& z, Index row) {
  const auto real = [&](Index col) { return Vec<T>::first_lanes(z.cols() - col); };
  Vec<T> top = std::numeric_limits<T>::lowest();
  for (Index col = 0; col < z.cols(); col += kLanes<T>) {
    top = select(real(col), max(top, z.load(row, col)), top);
  }
  const T shift = largest(top);
  Vec<T> totals = T{0};
  for (Index col = 0; col < z.cols(); col += kLanes<T>) {
    const Vec<T> odds = real(col) & exp(z.load(row, col) - shift);
    z.store(row, col, odds);
    totals = totals + odds;
  }
  const T total = sum(totals);
  for (Index col = 0; col < z.cols(); col += kLanes<T>) z.store(row, col, z.load(row, col) / total);
  return {shift, total};
}

// The same for the first `rows` rows. Short ones are transposed, so that each lane takes a row.
template <class T>
void softmax_rows(PanelMatrix<T>& z, Index rows) {
  constexpr Index kWidth = kPanelWidth<T>;
  const Index cols = z.cols();
  if (cols > kWidth) {
    for (Index row = 0; row < rows; ++row) softmax_row(z, row);
    return;
  }
  Square<T> square;
  const auto logits = [&](Index col) { return square.data() + col * kWidth; };
  for (Index row = 0; row < rows; row += kLanes<T>) {
    const Index count = std::min(kLanes<T>, rows - row);
    const auto width = [&](Index col) { return std::min(kLanes<T>, cols - col); };
    for (Index col = 0; col < cols; col += kLanes<T>) {
      transpose_part(z.at(row, col), kWidth, count, width(col), logits(col), kWidth);
    }
    Vec<T> top = Vec<T>::load(logits(0));
    for (Index col = 1; col < cols; ++col) top = max(top, Vec<T>::load(logits(col)));
    Vec<T> total = T{0};
    for (Index col = 0; col < cols; ++col) {
      const Vec<T> odds = exp(Vec<T>::load(logits(col)) - top);
      odds.store(logits(col));
      total = total + odds;
    }
    for (Index col = 0; col < cols; ++col) (Vec<T>::load(logits(col)) / total).store(logits(col));
    for (Index col = 0; col < cols; col += kLanes<T>) {
      transpose_part(logits(col), kWidth, width(col), count, z.at(row, col), kWidth);
    }
  }
}

}  // namespace eigencoder
