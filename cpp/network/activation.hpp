#pragma once

#include "kernels/panels.hpp"
#include "network/spec.hpp"

namespace eigencoder {

inline constexpr double kLeakySlope = 0.01;

enum class Activation : std::uint8_t { identity, relu, leaky_relu, tanh, sigmoid };

inline Activation activation_option(const Options& options) {
  return options.choice<Activation>("activation", {{"identity", Activation::identity},
                                                   {"relu", Activation::relu},
                                                   {"leaky_relu", Activation::leaky_relu},
                                                   {"tanh", Activation::tanh},
                                                   {"sigmoid", Activation::sigmoid}});
}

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
    case Activation::identity:
      return body.template operator()<Activation::identity>();
  }
}

// Finishes a block of a layer's sums. `bias` starts at the block, or is null.
template <class T>
void activate_block(PanelMatrix<T>& z, Range rows, Range cols, const T* bias, Activation kind) {
  if (bias == nullptr && kind == Activation::identity) return;
  with_activation(kind, [&]<Activation Kind> {
    const Index height = rows.size();  // a copy, which no store can alias
    for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
      const Index count = std::min(kLanes<T>, cols.end - col);
      const Vec<T> offset = bias != nullptr ? load_first(bias + col - cols.begin, count) : T{0};
      T* entry = z.at(rows.begin, col);
      for (Index row = 0; row < height; ++row, entry += kPanelWidth<T>) {
        activate<Kind>(Vec<T>::load(entry) + offset).store(entry);
      }
    }
  });
}

template <class T>
void through_activation_block(PanelMatrix<T>& delta, Range rows, Range cols,
                              const PanelMatrix<T>& output, Activation kind) {
  if (kind == Activation::identity) return;
  with_activation(kind, [&]<Activation Kind> {
    for_each_vector<T>(rows, cols, [g = delta.view(), y = output.view()](Index row, Index col) {
      g.store(row, col, through_activation<Kind>(g.load(row, col), y.load(row, col)));
    });
  });
}

}  // namespace eigencoder
