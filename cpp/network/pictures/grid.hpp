// Pictures in memory: one after the other, row by row, with each pixel's channels padded to whole
// vectors. A signal is a picture of one row.
#pragma once

#include "kernels/vec.hpp"

namespace eigencoder {

struct Grid {
  Index height = 0;
  Index width = 0;
  Index channels = 0;

  bool operator==(const Grid&) const = default;
  [[nodiscard]] Index pixels() const { return height * width; }
  // With one pixel for each square of `step`, or what the edge leaves of it.
  [[nodiscard]] Grid coarser(Index step, Index new_channels) const {
    return {ceil_div(height, step), ceil_div(width, step), new_channels};
  }

  // These count entries, with the padding.
  template <class T>
  [[nodiscard]] Index pitch() const {
    return round_up(channels, kLanes<T>);
  }
  template <class T>
  [[nodiscard]] Index place(Index picture, Index y = 0, Index x = 0) const {
    return ((picture * height + y) * width + x) * pitch<T>();
  }
};

}  // namespace eigencoder
