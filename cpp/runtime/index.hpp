#pragma once

#include <cstddef>

namespace eigencoder {

using Index = std::ptrdiff_t;

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

struct Range {
  Index begin = 0;
  Index end = 0;

  [[nodiscard]] constexpr Index size() const { return end - begin; }
};

// Piece `index` of [0, total) cut into pieces of `step`.
constexpr Range nth_block(Index index, Index step, Index total) {
  const Index end = (index + 1) * step;
  return {index * step, end < total ? end : total};
}

// Piece `index` of [0, total) cut into `count` nearly equal pieces.
constexpr Range nth_share(Index index, Index count, Index total) {
  return {total * index / count, total * (index + 1) / count};
}

}  // namespace eigencoder
