#pragma once

#include <memory>
#include <span>

#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

enum class Slot : std::uint8_t { value, velocity, energy };

// Holds a network's parameters and optimizer state in panels, from one call to the next.
class Trainer {
 public:
  static std::unique_ptr<Trainer> create(const Network& network, const TrainingSettings& settings);
  virtual ~Trainer() = default;

  // Takes one step per batch of `order`, at the matching rate, after `steps_taken` earlier ones.
  // Returns the sum of the rows' weighted losses, and stops early if that is not finite.
  virtual double train(const Examples& examples, std::span<const std::int64_t> order,
                       std::span<const double> rates, Index steps_taken, Resources resources) = 0;

  // Writes the gradient of the mean loss over all rows, with the penalties, one matrix per
  // parameter. Returns the sum of the rows' weighted losses.
  virtual double gradients(const Examples& examples, std::span<const Output> outputs,
                           Resources resources) = 0;

  virtual void read(Slot slot, Index parameter, const Output& output) = 0;
  virtual void set_moments(Index parameter, const DenseView& velocity, const DenseView& energy) = 0;
};

}  // namespace eigencoder
