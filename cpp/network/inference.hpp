// Carries blocks of rows through a whole graph while they are in cache.
#pragma once

#include <memory>
#include <span>

#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// One call. It borrows the tensors and the examples, and so sees every edit to them.
class Inference {
 public:
  static std::unique_ptr<Inference> bind(const Graph& graph, std::span<const DenseView> tensors,
                                         const Examples& examples, Dtype precision);
  virtual ~Inference() = default;

  [[nodiscard]] virtual Index width() const = 0;
  // In multiply-adds.
  [[nodiscard]] virtual Index work() const = 0;

  // Writes the graph's result, as value * factor + shift. Returns false if a value was not finite.
  virtual bool run(std::uint64_t seed, Scaling undo, const Output& output, Resources resources) = 0;
};

}  // namespace eigencoder
