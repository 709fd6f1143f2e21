#include "kernels/product.hpp"

#include "kernels/tile.hpp"

namespace eigencoder {
namespace {

// Keeps the part of b that all row tiles reuse in the first-level cache, or near it.
constexpr Index kDepthBlock = 256;

template <class T, int Rows, int Vectors>
struct AlongRows {
  static void run(const T* a, Index panel_stride, Index depth, Strip<const T> b, Strip<SumOf<T>> c,
                  Write write) {
    constexpr Index kWidth = kPanelWidth<T>;
    Tile<T, Rows, Vectors> tile(c, write);
    for (; depth > 0; depth -= kWidth, a += panel_stride) {
      const Index steps = std::min(depth, kWidth);
      const T* next_tile = a + Rows * kWidth;
#pragma GCC unroll 1
      for (Index k = 0; k < steps; ++k, b.data += b.stride) {
        __builtin_prefetch(next_tile + k * Rows);
        tile.add_outer_product(a + k, kWidth, b.data);
      }
    }
    tile.store(c);
  }
};

template <class T, int Rows, int Vectors>
struct AlongPlainRows {
  static void run(Strip<const T> a, Index depth, Strip<const T> b, Strip<T> c) {
    Tile<T, Rows, Vectors> tile(c, Write::replace);
#pragma GCC unroll 4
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

template <class T, int Rows, int Vectors>
struct AlongPlainColumns {
  static void run(Strip<const T> a, Strip<const T> b, Index depth, Strip<T> c, Write write) {
    Tile<T, Rows, Vectors> tile(c, write);
#pragma GCC unroll 2
    for (Index k = 0; k < depth; ++k, a.data += a.stride, b.data += b.stride) {
      tile.add_outer_product(a.data, 1, b.data);
    }
    tile.store(c);
  }
};

}  // namespace

template <class T>
void multiply(const PanelMatrix<T>& a, Range rows, Range depth, Strip<const T> b, Index cols,
              Strip<SumOf<T>> c, Lookahead* lookahead, Write write) {
  const Index step =
      depth.size() <= kDepthBlock
          ? kDepthBlock
          : round_up(ceil_div(depth.size(), ceil_div(depth.size(), kDepthBlock)), kPanelWidth<T>);
  for (Index k = depth.begin; k < depth.end; k += step) {
    for_tiles<AlongRows, T>(rows, cols, [&](const auto kernel, Index row) {
      if (lookahead != nullptr) lookahead->advance();
      kernel(a.at(row, k), a.panel_stride(), std::min(step, depth.end - k),
             {b.data + k * b.stride, b.stride}, {c.data + (row - rows.begin) * c.stride, c.stride},
             k == depth.begin ? write : Write::add);
    });
  }
}

template <class T>
void multiply_in_place(Strip<const T> a, Index rows, Index depth, Strip<const T> b, Index cols,
                       Strip<T> c) {
  // Each row's address takes a register.
  for_tiles<AlongPlainRows, T, kTileRows>({0, rows}, cols, [&](const auto kernel, Index row) {
    kernel({a.data + row * a.stride, a.stride}, depth, b, {c.data + row * c.stride, c.stride});
  });
}

template <class T>
void multiply_transposed(std::span<const PanelPair<T>> pairs, Index depth, Index rows, Index cols,
                         Strip<SumOf<T>> c, Write write) {
  for_tiles<AlongColumns, T>({0, rows}, cols, [&](const auto kernel, Index row) {
    kernel(pairs, row, depth, {c.data + row * c.stride, c.stride}, write);
  });
}

template <class T>
void multiply_transposed_in_place(Strip<const T> a, Strip<const T> b, Index depth, Index rows,
                                  Index cols, Strip<T> c, Write write) {
  for_tiles<AlongPlainColumns, T>({0, rows}, cols, [&](const auto kernel, Index row) {
    kernel({a.data + row, a.stride}, b, depth, {c.data + row * c.stride, c.stride}, write);
  });
}

template void multiply_transposed_in_place(Strip<const float>, Strip<const float>, Index, Index,
                                           Index, Strip<float>, Write);
template void multiply_transposed_in_place(Strip<const double>, Strip<const double>, Index, Index,
                                           Index, Strip<double>, Write);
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
