#pragma once

#include <memory>
#include <span>

#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

enum class Slot : std::uint8_t { value, velocity, mean_square };

// Holds a graph's tensors and the optimizer's state in panels, from one call to the next. It lowers
// the sum of the graph's losses.
class Trainer {
 public:
  // `roles` has an entry per tensor. Every later call's examples have the columns of `examples`.
  static std::unique_ptr<Trainer> create(const Graph& graph, std::span<const DenseView> tensors,
                                         std::span<const Role> roles, const Examples& examples,
                                         const TrainingSettings& settings);
  virtual ~Trainer() = default;

  // Takes one step per batch of `order`, at the matching rate, after `steps_taken` earlier ones.
  // Returns the sum of the rows' weighted losses, and stops early if that is not finite.
  virtual double train(const Examples& examples, std::span<const std::int64_t> order,
                       std::span<const double> rates, Index steps_taken, Resources resources) = 0;

  // Writes the gradient of the mean loss over all rows, with the penalties, one matrix per
  // trained tensor. Returns the sum of the rows' weighted losses.
  virtual double gradients(const Examples& examples, std::span<const Output> outputs,
                           Resources resources) = 0;

  // How much of the residuals' sum of squares, on these rows, comes from rounding to bfloat16.
  virtual double rounding_share(const Examples& examples, std::span<const std::int64_t> rows,
                                Resources resources) = 0;

  // Of a trained tensor.
  virtual void read(Slot slot, Index tensor, const Output& output) = 0;
  // For the optimizer's state, not the value.
  virtual void write(Slot slot, Index tensor, const DenseView& values) = 0;
};

}  // namespace eigencoder
