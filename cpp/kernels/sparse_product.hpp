// The product of sparse rows with one strip of a dense matrix.
#pragma once

#include "kernels/product.hpp"

namespace eigencoder {

// Row i has the entries from starts[i] to starts[i + 1].
template <class T>
struct SparseRows {
  const T* values;
  const std::int32_t* columns;
  const std::int64_t* starts;
  Index rows;
};

// c = a * b[:, :cols]
template <class T, Index Vectors = kTileVectors, bool Ragged = true>
void multiply_sparse(const SparseRows<T> a, Strip<const T> b, Index cols, Strip<T> c) {
  if constexpr (Vectors > 1 && Ragged) {
    if (cols <= (Vectors - 1) * kLanes<T>) return multiply_sparse<T, Vectors - 1>(a, b, cols, c);
  }
  if constexpr (Ragged) {
    // Masks are slow.
    if (cols == Vectors * kLanes<T>) return multiply_sparse<T, Vectors, false>(a, b, cols, c);
  }
  using Sums = std::array<Vec<T>, Vectors>;
  const auto add = [&](Index entry, Sums& sums) {
    const T* line = b.data + a.columns[entry] * b.stride;
    for (Index v = 0; v < Vectors; ++v) {
      const Index col = v * kLanes<T>;
      const Vec<T> right = !Ragged || v + 1 < Vectors ? Vec<T>::load(line + col)
                                                      : load_first(line + col, cols - col);
      sums[v] = fma(right, a.values[entry], sums[v]);
    }
  };
  for (Index row = 0; row < a.rows; ++row) {
    // Two chains of sums, since each step of one waits for the step before.
    Sums even;
    even.fill(T{0});
    Sums odd = even;
    const Index end = a.starts[row + 1];
    Index entry = a.starts[row];
    for (; entry + 1 < end; entry += 2) {
      add(entry, even);
      add(entry + 1, odd);
    }
    if (entry < end) add(entry, even);
    for (Index v = 0; v < Vectors; ++v) {
      (even[v] + odd[v]).store(c.data + row * c.stride + v * kLanes<T>);
    }
  }
}

}  // namespace eigencoder
