// Carries blocks of rows through all layers while they are in cache. Both functions read the
// parameters afresh at each call, and return false if the input holds a value that is not finite
// once scaled (with `gaps`, NaN is allowed).
#pragma once

#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

struct Query {
  Network network;
  Table inputs;
  Dtype precision = Dtype::f32;
  bool gaps = false;
};

// Writes the network's output, as value * factor + shift.
bool predict(const Query& query, Scaling undo, const Output& output, Resources resources);

// Writes each row's loss against `targets`, or against the input if `targets` has no parts.
// `column_weights` (one row, or none) multiplies the errors of a squared error.
bool row_losses(const Query& query, const Table& targets, Loss loss,
                const DenseView& column_weights, double* losses, Resources resources);

}  // namespace eigencoder
