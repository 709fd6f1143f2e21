// How a window passes along one axis. Any size, stride or transpose comes down to sweeps in which
// each output gathers its inputs, and those to chains of three taps, which Winograd's method takes.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "runtime/index.hpp"

namespace eigencoder {

// Output j is at first + j * step, and sums over the chains. Link i of a chain multiplies the input
// at (j + i) * source_step + offset.
struct Sweep {
  struct Chain {
    Index offset;
    std::array<Index, 3> taps{-1, -1, -1};  // -1: none
  };

  Index first = 0;
  Index step = 1;
  Index count = 0;
  Index source_step = 1;
  bool fast = false;  // if not, a chain has one link
  std::vector<Chain> chains = {};

  [[nodiscard]] Index tiles() const { return fast ? ceil_div(count, 4) : count; }
  [[nodiscard]] Index points() const { return fast ? 6 : 1; }
  [[nodiscard]] Index products() const { return tiles() * points() * std::ssize(chains); }

  // In the order of the offsets.
  void add(Index offset, Index tap) {
    for (Index link = 1; fast && link < 3; ++link) {
      const auto chain = std::ranges::find(chains, offset - link * source_step, &Chain::offset);
      if (chain == chains.end()) continue;
      chain->taps[link] = tap;
      return;
    }
    chains.push_back({offset, {tap, -1, -1}});
  }
};

// For an axis of `size` outputs. A transpose takes a sweep for each remainder of the stride.
inline std::vector<Sweep> sweeps_for(Index size, Index taps, Index stride, bool transposed,
                                     bool may_be_fast) {
  const Index padding = std::clamp<Index>(taps - stride, 0, (taps - 1) / 2);
  const auto sweep_from = [&](Index first, bool fast) {
    if (!transposed) {
      Sweep sweep{0, 1, size, stride, fast};
      for (Index tap = 0; tap < taps; ++tap) sweep.add(tap - padding, tap);
      return sweep;
    }
    Sweep sweep{first, stride, ceil_div(size - first, stride), 1, fast};
    for (Index tap = taps - 1; tap >= 0; --tap) {
      const Index distance = first + padding - tap;
      if (distance % stride == 0) sweep.add(distance / stride, tap);
    }
    return sweep;
  };
  std::vector<Sweep> sweeps;
  for (Index first = 0; first < (transposed ? std::min(stride, size) : 1); ++first) {
    const Sweep direct = sweep_from(first, false);
    const Sweep fast = sweep_from(first, may_be_fast);
    sweeps.push_back(fast.products() < direct.products() ? fast : direct);
  }
  return sweeps;
}

}  // namespace eigencoder
