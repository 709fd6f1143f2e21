// How the columns of a caller's row are cut up on their way into panels, or out of them.
#pragma once

#include "kernels/panels.hpp"

namespace eigencoder {

// The scaling of this many columns fits the stack and the first-level cache.
inline constexpr Index kSlabCols = 1024;

// Calls span(first, count) for pieces of [0, cols) that lie within one panel. Their sizes are
// constants, so each piece compiles to straight vector code. The last ones may overlap.
template <class T, class Span>
[[gnu::always_inline]] inline void for_each_span(Index cols, const Span& span) {
  constexpr Index kWidth = kPanelWidth<T>;
  const Index whole = cols / kWidth * kWidth;
  for (Index col = 0; col < whole; col += kWidth)
    span(col, std::integral_constant<Index, kWidth>{});
  const auto finish = [&](auto size) {
    for (Index col = whole; col < cols; col += size) span(std::min(col, cols - size), size);
  };
  if (kLanes<T> >= 16 && cols - whole >= kLanes<T>) {
    finish(std::integral_constant<Index, kLanes<T>>{});
  } else if (cols - whole >= 8) {
    finish(std::integral_constant<Index, std::min<Index>(8, kWidth)>{});
  } else if (cols - whole >= 4) {
    finish(std::integral_constant<Index, 4>{});
  } else {
    finish(std::integral_constant<Index, 1>{});
  }
}

}  // namespace eigencoder
