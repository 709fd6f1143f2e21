// What describes a network and its training. Enumerators are in the order of the name tuples in
// python/eigencoder/_backends/spec.py.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/views.hpp"

namespace eigencoder {

enum class Activation : std::uint8_t { identity, relu, leaky_relu, tanh, sigmoid, softmax };
enum class Noise : std::uint8_t { none, masking, gaussian, salt_and_pepper };
enum class Optimizer : std::uint8_t { adam, sgd };
// cross_entropy follows a sigmoid; class_entropy follows a softmax, and its target is a class
// index.
enum class Loss : std::uint8_t { squared_error, cross_entropy, class_entropy };

// Parameters are named by their place in a list of matrices; a bias is a matrix of one row. A tied
// layer names another layer's weights and reads them transposed.
struct Layer {
  Index weights = 0;
  Index bias = -1;  // none
  bool transposed = false;
  Activation activation = Activation::identity;
  double dropout = 0;  // on the layer's input
};

struct Network {
  std::vector<DenseView> parameters;
  std::vector<Layer> layers;

  // The layer's weights as (fan_in, fan_out).
  [[nodiscard]] DenseView weights_of(const Layer& layer) const {
    const DenseView& stored = parameters[layer.weights];
    return layer.transposed ? stored.transposed() : stored;
  }
  [[nodiscard]] Index inputs() const { return weights_of(layers.front()).rows; }
  [[nodiscard]] Index outputs() const { return weights_of(layers.back()).cols; }
  [[nodiscard]] Index work_per_row() const {
    Index work = 0;
    for (const Layer& layer : layers) {
      work += parameters[layer.weights].rows * parameters[layer.weights].cols;
    }
    return work;
  }
};

struct TrainingSettings {
  Dtype precision = Dtype::f32;
  // With float32: products round their factors to bfloat16, if the CPU multiplies those.
  bool bfloat16 = false;
  Index batch_size = 1;
  // Leading layers that only transform the data. Noise enters after them.
  Index frozen_layers = 0;
  Loss loss = Loss::squared_error;
  Noise noise = Noise::none;
  // Three rows with one entry per corrupted column: the level, then pepper and salt.
  DenseView noise_table;
  Optimizer optimizer = Optimizer::adam;
  double momentum = 0;
  double weight_decay = 0;
  double weight_elimination = 0;
  // The share of each batch's worst rows that gives no gradient.
  double trim_fraction = 0;
  // NaN is a gap: zero as an input, and left out of the loss as a target.
  bool gaps = false;
  std::uint64_t seed = 0;
};

struct Examples {
  Table inputs;
  Table targets;  // without parts: the clean input of the first trained layer
  const double* weights = nullptr;
};

}  // namespace eigencoder
