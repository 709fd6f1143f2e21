// Every matrix product in the core, on one register tile. An entry of the result is summed in the
// order of the depth index, so its bits do not depend on how the rows and columns are cut up.
// The factors may be words, and then depths count words.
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

// Memory that is needed next. A product fetches a little of it between tiles, so that waiting for
// memory overlaps with arithmetic.
class Lookahead {
 public:
  Lookahead() = default;
  // `tiles` is about how many will be computed meanwhile.
  Lookahead(std::span<const std::byte> memory, Index tiles)
      : rest_(memory),
        // A longer burst would fill the miss queue and stall.
        burst_(std::min<Index>(ceil_div(std::ssize(memory), tiles * kCacheLineBytes), 32) *
               kCacheLineBytes) {}

  void advance() {
    const Index bytes = std::min(burst_, std::ssize(rest_));
    for (Index i = 0; i < bytes; i += kCacheLineBytes) __builtin_prefetch(rest_.data() + i, 0, 2);
    rest_ = rest_.subspan(bytes);
  }

 private:
  std::span<const std::byte> rest_;
  Index burst_ = 0;
};

enum class Write : bool { replace, add };

// c = a[rows, depth] * b[depth, :cols]. `depth` starts at a panel of a.
template <class T>
void multiply(const PanelMatrix<T>& a, Range rows, Range depth, Strip<const T> b, Index cols,
              Strip<SumOf<T>> c, Lookahead* lookahead = nullptr, Write write = Write::replace);

// The same for a row-major a, read where it lies: worth it when b is too narrow to repay a copy.
template <class T>
void multiply_in_place(Strip<const T> a, Index rows, Index depth, Strip<const T> b, Index cols,
                       Strip<T> c);

// Two panels of equal depth.
template <class T>
struct PanelPair {
  const T* a;
  const T* b;
};

// c = the sum over the pairs of a^T * b, where a is depth x rows and b is depth x cols.
template <class T>
void multiply_transposed(std::span<const PanelPair<T>> pairs, Index depth, Index rows, Index cols,
                         Strip<SumOf<T>> c, Write write = Write::replace);

// The same for one pair of row-major matrices.
template <class T>
void multiply_transposed_in_place(Strip<const T> a, Strip<const T> b, Index depth, Index rows,
                                  Index cols, Strip<T> c, Write write);

}  // namespace eigencoder
