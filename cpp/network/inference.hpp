// Carries blocks of rows through all layers while they are in cache. Both functions read the
// parameters afresh at each call, and return false if the input holds a value that is not finite
// once scaled (with `gaps`, NaN is allowed).
#pragma once

#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// Reading a weight costs about as much as this many multiply-adds with it.
inline constexpr Index kWeightReadWork = 6;

struct Query {
  Network network;
  Table inputs;
  Dtype precision = Dtype::f32;
  bool gaps = false;

  // In multiply-adds.
  [[nodiscard]] Index work() const {
    Index per_row = 16 * (inputs.cols + 8);
    for (const Layer& layer : network.layers) {
      const DenseView weights = network.weights_of(layer);
      per_row += (weights.rows + 24) * round_up(weights.cols, 16);
    }
    return inputs.rows * per_row + kWeightReadWork * network.work_per_row();
  }
};

// Writes the network's output, as value * factor + shift.
bool predict(const Query& query, Scaling undo, const Output& output, Resources resources);

// Writes each row's loss against `targets`, or against the input if `targets` has no parts.
// `column_weights` (one row, or none) multiplies the errors of a squared error.
bool row_losses(const Query& query, const Table& targets, Loss loss,
                const DenseView& column_weights, double* losses, Resources resources);

}  // namespace eigencoder
