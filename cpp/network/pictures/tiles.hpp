// Moves pixels and weights to and from the points at which a convolution is a matrix product.
#pragma once

#include <limits>
#include <utility>

#include "network/pictures/phase.hpp"
#include "network/pictures/winograd.hpp"

namespace eigencoder {

// Steps through the points of one vector.
template <class T>
class Walk {
 public:
  Walk(T* first, Index stride) : entry_(first), stride_(stride) {}

  [[gnu::always_inline]] T* next() {
    // Left to itself, the compiler works out all 36 addresses ahead and keeps them in memory.
    asm("" : "+r"(entry_));
    return std::exchange(entry_, entry_ + stride_);
  }

 private:
  T* entry_;
  Index stride_;
};

template <class T, bool FastDown, bool FastAcross>
class PhaseOf final : public Phase<T> {
 public:
  using Phase<T>::Phase;

  void read_source(const T* pictures, Range tiles, Points<T> points) const override {
    for_runs(tiles, [&](const Run& run) {
      T* rows = points.at(0, run.row);
      // A chain's last vector spills into the next one's place, so the order matters.
      for (const Sweep::Chain& down : this->down.chains) {
        for (const Sweep::Chain& across : this->across.chains) {
          const Axis y{down.offset, this->down.source_step};
          const Axis x{across.offset, this->across.source_step};
          read<Down::signal_points, Across::signal_points, Down::kPoints, Across::kPoints>(
              pictures, this->source, run, y, x, {rows, points.point_stride, points.pitch});
          rows += this->source.channels;
        }
      }
    });
  }

  void read_partner(const T* pictures, Range tiles, Points<T> points) const override {
    for_runs(tiles, [&](const Run& run) {
      read<Down::output_points, Across::output_points, Down::kOutputs, Across::kOutputs>(
          pictures, this->target, run, {this->down.first, this->down.step},
          {this->across.first, this->across.step},
          {points.at(0, run.row), points.point_stride, points.pitch});
    });
  }

  void write_target(Points<T> sums, Range tiles, const Sink<T>& sink) const override {
    for_runs(tiles, [&](const Run& run) {
      const Points<T> own{sums.at(0, run.row), sums.point_stride, sums.pitch};
      sink.addend != nullptr ? write<true>(own, run, sink) : write<false>(own, run, sink);
    });
  }

  void read_weights(const PanelMatrix<T>& weights, T* filter) const override {
    const Index stride = this->filter_stride();
    for (Index col = 0; col < this->target.channels; col += kPanelWidth<T>) {
      const T* panel = weights.at(0, col);
      for_filter_vectors(col, [=](const Taps& taps, Index entry, Index place) {
        Walk<T> points(filter + place, stride);
        transform_block<Down::filter_points, Across::filter_points, Across::kTaps>(
            [&](Index x) {
              return line_of<Down::kTaps>([&](Index y) {
                return taps[y][x] < 0 ? Vec<T>(T{0}) : Vec<T>::load(panel + taps[y][x] + entry);
              });
            },
            [&](Index /*y*/, Index /*x*/, Vec<T> value) { value.store(points.next()); });
      });
    }
  }

  void write_gradient(const T* filter, Index col, PanelMatrix<T>& gradient) const override {
    const Index stride = this->filter_stride();
    T* panel = gradient.at(0, col);
    for_filter_vectors(col, [=](const Taps& taps, Index entry, Index place) {
      from_points<Across::taps, Down::taps>({filter + place, stride},
                                            [&](Index x, Index y, Vec<T> value) {
                                              if (taps[y][x] >= 0)
                                                value.store(panel + taps[y][x] + entry);
                                            });
    });
  }

 private:
  using Down = Winograd<T, FastDown>;
  using Across = Winograd<T, FastAcross>;
  using Taps = std::array<std::array<Index, Across::kTaps>, Down::kTaps>;
  static constexpr Index kTall = Down::kOutputs;
  static constexpr Index kWide = Across::kOutputs;

  // Tiles that lie side by side, and the first one's row in its block.
  struct Run {
    Index picture;
    Index y;
    Range xs;
    Index row;
  };

  struct Axis {
    Index first;
    Index step;
  };

  template <class Body>
  void for_runs(Range tiles, const Body& body) const {
    const Index width = this->across.tiles();
    const Index height = this->down.tiles();
    for (Index tile = tiles.begin; tile < tiles.end;) {
      const Index line = tile / width;
      const Range xs{tile - line * width, std::min(width, tiles.end - line * width)};
      body(Run{line / height, line % height, xs, tile - tiles.begin});
      tile += xs.size();
    }
  }

  // Transforms Height x Width pixels from the corner of each tile.
  template <auto TransformDown, auto TransformAcross, Index Height, Index Width>
  [[gnu::always_inline]] void read(const T* pictures, const Grid grid, const Run run,
                                   const Axis down, const Axis across,
                                   const Points<T> points) const {
    const Index pitch = grid.pitch<T>();
    std::array<const T*, Height> lines;
    for (Index i = 0; i < Height; ++i) {
      const Index y = down.first + (run.y * kTall + i) * down.step;
      const bool inside = y >= 0 && y < grid.height;
      lines[i] = inside ? pictures + grid.place<T>(run.picture, y) : this->zeros_.data();
    }
    const auto length = static_cast<std::size_t>(grid.width * pitch);
    const Index step = across.step * pitch;
    Index left = across.first * pitch + run.xs.begin * kWide * step;
    T* row = points.data;
    if (Height * Width == 1 && pitch == kLanes<T>) {
      // A picture's own few channels, where the loops below would cost more than the copy.
      for (Index tile = 0; tile < run.xs.size(); ++tile, row += points.pitch, left += step) {
        const bool inside = static_cast<std::size_t>(left) < length;
        (inside ? Vec<T>::load(lines[0] + left) : T{0}).store(row);
      }
      return;
    }
    for (Index tile = 0; tile < run.xs.size(); ++tile, row += points.pitch, left += kWide * step) {
      for (Index channel = 0; channel < pitch; channel += kLanes<T>) {
        Walk<T> targets(row + channel, points.point_stride);
        transform_block<TransformDown, TransformAcross, Width>(
            [&](Index x) __attribute__((always_inline)) {
              const std::size_t place = left + channel + x * step;
              if (place >= length) return line_of<Height>([](Index) { return Vec<T>(T{0}); });
              return line_of<Height>([&](Index y) { return Vec<T>::load(lines[y] + place); });
            },
            [&](Index /*y*/, Index /*x*/, Vec<T> value) { value.store(targets.next()); });
      }
    }
  }

  template <auto TransformAcross, auto TransformDown, class Store>
  [[gnu::always_inline]] static void from_points(Walk<const T> points, const Store& store) {
    transform_block<TransformAcross, TransformDown, Down::kPoints>(
        [&](Index /*y*/) __attribute__((always_inline)) {
          return line_of<Across::kPoints>([&](Index /*x*/) { return Vec<T>::load(points.next()); });
        },
        store);
  }

  template <bool Adds>
  void write(const Points<T> sums, const Run run, const Sink<T> sink) const {
    const Grid grid = this->target;
    const Index pitch = grid.pitch<T>();
    const Index step = this->across.step * pitch;
    const Index line = this->down.step * grid.width * pitch;
    const Index height = this->down.count - run.y * kTall;
    const T* bias = sink.bias != nullptr ? sink.bias : this->zeros_.data();
    const Vec<T> floor = sink.rectifies ? T{0} : -std::numeric_limits<T>::infinity();
    Index width = this->across.count - run.xs.begin * kWide;
    Index corner = grid.place<T>(run.picture, this->down.first, this->across.first) +
                   run.y * kTall * line + run.xs.begin * kWide * step;
    for (Index tile = 0; tile < run.xs.size(); ++tile, width -= kWide, corner += kWide * step) {
      for (Index channel = 0; channel < pitch; channel += kLanes<T>) {
        const Vec<T> offset = Vec<T>::load(bias + channel);
        from_points<Across::outputs, Down::outputs>(
            {sums.at(0, tile) + channel, sums.point_stride},
            [&](Index x, Index y, Vec<T> z) __attribute__((always_inline)) {
              if ((x > 0 && x >= width) || (y > 0 && y >= height)) return;
              const Index place = corner + channel + y * line + x * step;
              if constexpr (Adds) z = z + Vec<T>::load(sink.addend + place);
              max(z + offset, floor).store(sink.target + place);
            });
      }
    }
  }

  // Calls body(taps, entry, place) for each vector of one panel of the filter. Its weights lie at
  // taps[y][x] + entry in their panel, where that tap is not negative.
  template <class Body>
  void for_filter_vectors(Index col, const Body body) const {
    constexpr Index kWidth = kPanelWidth<T>;
    const Index channels = this->source.channels;
    const Index cols = std::min(kWidth, this->target.channels - col);
    Index place = this->filter_place(0, 0, col);
    for (const Sweep::Chain& down : this->down.chains) {
      for (const Sweep::Chain& across : this->across.chains) {
        Taps taps;
        for (std::size_t y = 0; y < Down::kTaps; ++y) {
          for (std::size_t x = 0; x < Across::kTaps; ++x) {
            const Index tap = down.taps[y] * this->window_width_ + across.taps[x];
            taps[y][x] = down.taps[y] < 0 || across.taps[x] < 0 ? -1 : tap * channels * kWidth;
          }
        }
        for (Index row = 0; row < channels; ++row, place += kWidth) {
          for (Index lane = 0; lane < cols; lane += kLanes<T>) {
            body(taps, row * kWidth + lane, place + lane);
          }
        }
      }
    }
  }
};

}  // namespace eigencoder
