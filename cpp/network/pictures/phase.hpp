// A part of a convolution that is one matrix product for each of Winograd's points.
#pragma once

#include "network/pictures/correlation.hpp"
#include "network/pictures/sweep.hpp"

namespace eigencoder {

// A row-major matrix for each point, with a row for each tile of a block.
template <class T>
struct Points {
  T* data;
  Index point_stride;
  Index pitch;

  [[nodiscard]] T* at(Index point, Index row) const {
    return data + point * point_stride + row * pitch;
  }
};

// The target's pixels that one sweep down and one across reach. Their weights are a matrix in
// panels for each point, with a row for each pair of chains and each source channel.
template <class T>
class Phase {
 public:
  Phase(Grid source, Grid target, Index window_width, Sweep down, Sweep across)
      : source(source),
        target(target),
        down(std::move(down)),
        across(std::move(across)),
        window_width_(window_width),
        zeros_(std::max(source.place<T>(0, 1), target.place<T>(0, 1))) {}
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;
  virtual ~Phase() = default;

  [[nodiscard]] Index tiles() const { return down.tiles() * across.tiles(); }
  [[nodiscard]] Index points() const { return down.points() * across.points(); }
  [[nodiscard]] Index depth() const {
    return std::ssize(down.chains) * std::ssize(across.chains) * source.channels;
  }
  [[nodiscard]] Index panels() const { return ceil_div(target.channels, kPanelWidth<T>); }
  // The spare row keeps the points out of each other's cache sets.
  [[nodiscard]] Index filter_stride() const { return (panels() * depth() + 1) * kPanelWidth<T>; }
  [[nodiscard]] Index filter_place(Index point, Index row, Index col) const {
    constexpr Index kWidth = kPanelWidth<T>;
    return point * filter_stride() + (col / kWidth * depth() + row) * kWidth + col % kWidth;
  }

  // Tiles are numbered through all pictures.
  virtual void read_source(const T* pictures, Range tiles, Points<T> points) const = 0;
  virtual void write_target(Points<T> sums, Range tiles, const Sink<T>& sink) const = 0;
  virtual void read_partner(const T* pictures, Range tiles, Points<T> points) const = 0;
  // `weights` has a row for each tap and each source channel.
  virtual void read_weights(const PanelMatrix<T>& weights, T* filter) const = 0;
  virtual void write_gradient(const T* filter, Index col, PanelMatrix<T>& gradient) const = 0;

  Grid source;
  Grid target;
  Sweep down;
  Sweep across;
  Scratch<T> filters;

 protected:
  Index window_width_;
  std::vector<T> zeros_;  // a line beyond the edge
};

}  // namespace eigencoder
