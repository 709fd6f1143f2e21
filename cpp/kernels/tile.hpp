// The register tile, and how a strip of a product is cut into tiles.
#pragma once

#include <utility>

#include "kernels/product.hpp"

namespace eigencoder {

// Rows x Vectors sums, held in registers.
template <class T, int Rows, int Vectors>
class Tile {
 public:
  using Sum = SumOf<T>;

  [[gnu::always_inline]] Tile(Strip<Sum> c, Write write) {
    each([&](int row, int vector) {
      sums_[row][vector] = write == Write::add
                               ? Vec<Sum>::load(c.data + row * c.stride + vector * kLanes<T>)
                               : Vec<Sum>(Sum{0});
    });
  }

  // Adds the outer product of a column of a, whose entries lie `step` apart, and a row of b.
  // A ragged row ends after `cols` entries, within its last vector.
  template <bool Ragged = false>
  [[gnu::always_inline]] void add_outer_product(const T* a, Index step, const T* b,
                                                Index cols = 0) {
    Vec<T> right[Vectors];
    each([&](int row, int vector) {
      const Index col = vector * kLanes<T>;
      if (row == 0) right[vector] = load<Ragged>(b + col, vector + 1 == Vectors, cols - col);
      sums_[row][vector] = fma(Vec<T>(a[row * step]), right[vector], sums_[row][vector]);
    });
  }

  // The same for one vector of that row.
  [[gnu::always_inline]] void add_outer_product(const T* a, Index step, int vector, Vec<T> b) {
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
      sums_[row][vector] = fma(Vec<T>(a[row * step]), b, sums_[row][vector]);
    }
  }

  [[gnu::always_inline]] void store(Strip<Sum> c) const {
    each([&](int row, int vector) {
      sums_[row][vector].store(c.data + row * c.stride + vector * kLanes<T>);
    });
  }

 private:
  template <bool Ragged>
  [[gnu::always_inline]] static Vec<T> load(const T* source, bool last, Index remaining) {
    if constexpr (Ragged) {
      if (last) return load_first(source, remaining);
    }
    return Vec<T>::load(source);
  }

  template <class Body>
  [[gnu::always_inline]] static void each(const Body& body) {
#pragma GCC unroll 12
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) body(row, vector);
    }
  }

  Vec<Sum> sums_[Rows][Vectors];
};

// A tile of half the width may be twice as tall, and needs that many sums to keep the FMA units
// fed.
constexpr Index tallest_tile(Index vectors) {
  return 2 * vectors <= kTileVectors ? 2 * kTileRows : kTileRows;
}

// Calls body(kernel, first row) for the tiles of a strip. The last ones share what is left, since a
// low tile starves the FMA units.
template <template <class, int, int> class Kernel, class T, Index Tallest = 2 * kTileRows,
          class Body>
[[gnu::always_inline]] inline void for_tiles(Range rows, Index cols, const Body& body) {
  static constexpr auto kTable = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{&Kernel<T, std::min(Shape % Tallest + 1, tallest_tile(Shape / Tallest + 1)),
                              Shape / Tallest + 1>::run...};
  }(std::make_integer_sequence<int, Tallest * kTileVectors>{});
  const Index vectors = ceil_div(cols, kLanes<T>);
  const Index tallest = std::min(Tallest, tallest_tile(vectors));
  for (Index row = rows.begin; row < rows.end;) {
    const Index left = rows.end - row;
    const Index height = left <= tallest             ? left
                         : left <= 2 * tallest       ? (left + 1) / 2
                         : left <= 3 * (tallest - 1) ? tallest - 1
                                                     : tallest;
    body(kTable[(vectors - 1) * Tallest + height - 1], row);
    row += height;
  }
}

}  // namespace eigencoder
