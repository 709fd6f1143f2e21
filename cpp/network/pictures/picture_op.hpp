// The base of ops that read or write pictures. Their options give the finer picture's size.
#pragma once

#include <atomic>

#include "network/op.hpp"

namespace eigencoder {

// A picture cut into squares. The edge may cut the last ones short.
struct Squares {
  Grid fine;
  Index size;
};

template <class Word>
class PictureOp : public Op<Word> {
 public:
  using T = SumOf<Word>;
  using Op<Word>::Op;

  [[nodiscard]] Work work() const override { return {.total = kElementWork * this->output_.width}; }

 protected:
  static Index size_option(const Binder<Word>& node, std::string_view name) {
    const Index size = node.options.integer(name);
    expect(size > 0 && size <= std::numeric_limits<int>::max(), "a size is out of range");
    return size;
  }

  static Grid finer(const Binder<Word>& node, Index channels) {
    return {size_option(node, "height"), size_option(node, "length"), channels};
  }

  // Shares the rows of pixels of a chunk's pictures: body(picture, y).
  template <class Body>
  static void for_lines(const Frame<Word>& frame, Grid grid, const Body& body) {
    constexpr Index kTaskEntries = 8192;
    const Index lines = frame.rows() * grid.height;
    const Index entries = grid.width * grid.pitch<T>();
    const Index step = ceil_div(kTaskEntries, entries);
    frame.team().run(ceil_div(lines, step), lines * entries * kElementWork,
                     [&](Index task, int /*thread*/) {
                       const Range own = nth_block(task, step, lines);
                       for (Index line = own.begin; line < own.end; ++line) {
                         body(line / grid.height, line % grid.height);
                       }
                     });
  }

  // Calls body(place, for_pixels) for each vector of the pictures with a pixel per square.
  // for_pixels(visit) calls visit with that vector's place in each pixel of the square.
  template <class Body>
  static void for_squares(const Frame<Word>& frame, const Squares squares, const Body body) {
    const Grid fine = squares.fine;
    const Grid coarse = fine.coarser(squares.size, fine.channels);
    for_lines(frame, coarse, [=](Index picture, Index y) {
      const Index pitch = fine.pitch<T>();
      const Index line = fine.width * pitch;
      const Index height = std::min(squares.size, fine.height - y * squares.size);
      Index place = coarse.place<T>(picture, y);
      for (Index left = 0; left < fine.width; left += squares.size) {
        const Index corner = fine.place<T>(picture, y * squares.size, left);
        const Index width = std::min(squares.size, fine.width - left);
        for (Index first = corner; first < corner + pitch; first += kLanes<T>, place += kLanes<T>) {
          body(place, [=](const auto& visit) {
            for (Index i = 0; i < height; ++i) {
              for (Index j = 0; j < width; ++j) visit(first + i * line + j * pitch);
            }
          });
        }
      }
    });
  }

  // From a row of a matrix to a picture. Returns whether its values are finite.
  static bool fold(const Frame<Word>& frame, const PanelMatrix<T>& matrix, Grid grid, T* pictures,
                   Write write) {
    std::atomic<bool> finite = true;
    for_lines(frame, grid, [&, grid, write, rows = matrix.view()](Index picture, Index y) {
      T* entry = pictures + grid.place<T>(picture, y);
      Index col = y * grid.width * grid.channels;
      Vec<T> spoiled = T{0};
      for (Index x = 0; x < grid.width; ++x, col += grid.channels) {
        for (Index channel = 0; channel < grid.channels; channel += kLanes<T>) {
          const Vec<T> value = load_columns(rows, picture, col + channel, grid.channels - channel);
          spoiled = fma(value, T{0}, spoiled);
          (write == Write::add ? value + Vec<T>::load(entry) : value).store(entry);
          entry += kLanes<T>;
        }
      }
      if (sum(spoiled) != 0) finite = false;
    });
    return finite;
  }

  static void flatten(const Frame<Word>& frame, const T* pictures, Grid grid,
                      PanelMatrix<T>& matrix) {
    for_lines(frame, grid, [=, rows = matrix.view()](Index picture, Index y) {
      const T* pixel = pictures + grid.place<T>(picture, y);
      const Index end = (y + 1) * grid.width * grid.channels;
      if (grid.channels % kLanes<T> == 0) {
        for (Index col = end - grid.width * grid.channels; col < end; col += kLanes<T>) {
          rows.store(picture, col, Vec<T>::load(pixel));
          pixel += kLanes<T>;
        }
        return;
      }
      for (Index col = end - grid.width * grid.channels; col < end; pixel += grid.pitch<T>()) {
        for (Index channel = 0; channel < grid.channels; ++channel) {
          *rows.at(picture, col++) = pixel[channel];
        }
      }
    });
  }

 private:
  // At most a vector of `count` entries, and zeros behind them.
  static Vec<T> load_columns(PanelView<const T> rows, Index row, Index col, Index count) {
    if (col % kPanelWidth<T> + kLanes<T> <= kPanelWidth<T>) {
      const Vec<T> value = rows.load(row, col);
      return count >= kLanes<T> ? value : Vec<T>::first_lanes(count) & value;
    }
    const Vec<T> lane = Vec<T>::first_lanes(1);
    if (count == 1) return lane & Vec<T>(*rows.at(row, col));
    std::array<T, kLanes<T>> lanes{};
    for (Index i = 0; i < std::min(count, kLanes<T>); ++i) lanes[i] = *rows.at(row, col + i);
    return Vec<T>::load(lanes.data());
  }
};

}  // namespace eigencoder
