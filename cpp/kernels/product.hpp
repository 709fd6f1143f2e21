// Every matrix product in the core, on one register tile. An entry of the result is summed in the
// order of the depth index, so its bits do not depend on how the rows and columns are cut up.
#pragma once

#include <span>

#include "kernels/panels.hpp"

namespace eigencoder {

// Rows of at most one panel's width. They are read and written in whole vectors.
template <class T>
struct Strip {
  T* data;
  Index stride = kPanelWidth<std::remove_const_t<T>>;
};

// c = a[rows, depth] * b[depth, :cols]. `depth` starts at a panel of a.
template <class T>
void multiply(const PanelMatrix<T>& a, Range rows, Range depth, Strip<const T> b, Index cols,
              Strip<T> c);

// Two panels of equal depth.
template <class T>
struct PanelPair {
  const T* a;
  const T* b;
};

enum class Write : bool { replace, add };

// c = the sum over the pairs of a^T * b, where a is depth x rows and b is depth x cols.
template <class T>
void multiply_transposed(std::span<const PanelPair<T>> pairs, Index depth, Index rows, Index cols,
                         Strip<T> c, Write write = Write::replace);

}  // namespace eigencoder
