#include "kernels/product.hpp"

#include <utility>

namespace eigencoder {
namespace {

// Keeps the part of b that all row tiles reuse in the first-level cache, or near it.
constexpr Index kDepthBlock = 256;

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
#pragma GCC unroll 8
    for (int row = 0; row < Rows; ++row) {
#pragma GCC unroll 8
      for (int vector = 0; vector < Vectors; ++vector) body(row, vector);
    }
  }

  Vec<Sum> sums_[Rows][Vectors];
};

template <class T, int Rows, int Vectors, bool Ragged>
struct AlongRows {
  static void run(const T* a, Index panel_stride, Index depth, Strip<const T> b, Index cols,
                  Strip<SumOf<T>> c, Write write) {
    constexpr Index kWidth = kPanelWidth<T>;
    Tile<T, Rows, Vectors> tile(c, write);
    for (; depth > 0; depth -= kWidth, a += panel_stride) {
      const Index steps = std::min(depth, kWidth);
      const T* next_tile = a + Rows * kWidth;
#pragma GCC unroll 1
      for (Index k = 0; k < steps; ++k, b.data += b.stride) {
        __builtin_prefetch(next_tile + k * kTileRows);
        tile.template add_outer_product<Ragged>(a + k, kWidth, b.data, cols);
      }
    }
    tile.store(c);
  }
};

template <class T, int Rows, int Vectors>
using AlongWholeRows = AlongRows<T, Rows, Vectors, false>;
template <class T, int Rows, int Vectors>
using AlongRaggedRows = AlongRows<T, Rows, Vectors, kMaskedLoads && std::is_floating_point_v<T>>;

template <class T, int Rows, int Vectors>
struct AlongPlainRows {
  static void run(Strip<const T> a, Index depth, Strip<const T> b, Strip<T> c) {
    Tile<T, Rows, Vectors> tile(c, Write::replace);
    for (Index k = 0; k < depth; ++k, b.data += b.stride) {
      tile.add_outer_product(a.data + k, a.stride, b.data);
    }
    tile.store(c);
  }
};

template <class T, int Rows, int Vectors>
struct AlongColumns {
  static void run(std::span<const PanelPair<T>> pairs, Index first_row, Index depth,
                  Strip<SumOf<T>> c, Write write) {
    constexpr Index kWidth = kPanelWidth<T>;
    Tile<T, Rows, Vectors> tile(c, write);
    for (const PanelPair<T>& pair : pairs) {
      const T* a = pair.a + first_row;
      const T* b = pair.b;
#pragma GCC unroll 2
      for (Index k = 0; k < depth; ++k, a += kWidth, b += kWidth) {
        tile.add_outer_product(a, 1, b);
      }
    }
    tile.store(c);
  }
};

template <template <class, int, int> class Kernel, class T>
auto kernel_for(Index rows, Index cols) {
  static constexpr auto kTable = []<int... Shape>(std::integer_sequence<int, Shape...>) {
    return std::array{&Kernel<T, Shape / kTileVectors + 1, Shape % kTileVectors + 1>::run...};
  }(std::make_integer_sequence<int, kTileRows * kTileVectors>{});
  return kTable[(rows - 1) * kTileVectors + (cols - 1) / kLanes<T>];
}

// The next tile's height. The last tiles share what is left, since a low one starves the FMA units.
Index tile_height(Index remaining) {
  if (remaining <= kTileRows) return remaining;
  if (remaining <= 2 * kTileRows) return (remaining + 1) / 2;
  return remaining <= 3 * (kTileRows - 1) ? kTileRows - 1 : kTileRows;
}

}  // namespace

template <class T>
void multiply(const PanelMatrix<T>& a, Range rows, Range depth, Strip<const T> b, Index cols,
              Strip<SumOf<T>> c, Lookahead* lookahead, Write write) {
  const Index step =
      depth.size() <= kDepthBlock
          ? kDepthBlock
          : round_up(ceil_div(depth.size(), ceil_div(depth.size(), kDepthBlock)), kPanelWidth<T>);
  for (Index k = depth.begin; k < depth.end; k += step) {
    for (Index row = rows.begin; row < rows.end;) {
      const Index height = tile_height(rows.end - row);
      if (lookahead != nullptr) lookahead->advance();
      const auto kernel = cols % kLanes<T> == 0 ? kernel_for<AlongWholeRows, T>(height, cols)
                                                : kernel_for<AlongRaggedRows, T>(height, cols);
      kernel(a.at(row, k), a.panel_stride(), std::min(step, depth.end - k),
             {b.data + k * b.stride, b.stride}, cols,
             {c.data + (row - rows.begin) * c.stride, c.stride},
             k == depth.begin ? write : Write::add);
      row += height;
    }
  }
}

template <class T>
void multiply_in_place(Strip<const T> a, Index rows, Index depth, Strip<const T> b, Index cols,
                       Strip<T> c) {
  for (Index row = 0; row < rows;) {
    const Index height = tile_height(rows - row);
    kernel_for<AlongPlainRows, T>(height, cols)({a.data + row * a.stride, a.stride}, depth, b,
                                                {c.data + row * c.stride, c.stride});
    row += height;
  }
}

template <class T>
void multiply_transposed(std::span<const PanelPair<T>> pairs, Index depth, Index rows, Index cols,
                         Strip<SumOf<T>> c, Write write) {
  for (Index row = 0; row < rows;) {
    const Index height = tile_height(rows - row);
    kernel_for<AlongColumns, T>(height, cols)(pairs, row, depth,
                                              {c.data + row * c.stride, c.stride}, write);
    row += height;
  }
}

template void multiply(const PanelMatrix<float>&, Range, Range, Strip<const float>, Index,
                       Strip<float>, Lookahead*, Write);
template void multiply(const PanelMatrix<double>&, Range, Range, Strip<const double>, Index,
                       Strip<double>, Lookahead*, Write);
template void multiply_in_place(Strip<const float>, Index, Index, Strip<const float>, Index,
                                Strip<float>);
template void multiply_in_place(Strip<const double>, Index, Index, Strip<const double>, Index,
                                Strip<double>);
template void multiply_transposed(std::span<const PanelPair<float>>, Index, Index, Index,
                                  Strip<float>, Write);
template void multiply_transposed(std::span<const PanelPair<double>>, Index, Index, Index,
                                  Strip<double>, Write);
#ifdef __SSE2__
template void multiply_transposed(std::span<const PanelPair<IntegerWord>>, Index, Index, Index,
                                  Strip<std::int32_t>, Write);
#endif
#ifdef __AVX512BF16__
template void multiply(const PanelMatrix<BfloatWord>&, Range, Range, Strip<const BfloatWord>, Index,
                       Strip<float>, Lookahead*, Write);
template void multiply_transposed(std::span<const PanelPair<BfloatWord>>, Index, Index, Index,
                                  Strip<float>, Write);
#endif

}  // namespace eigencoder
