// The lower triangle of a symmetric matrix, and the passes over it that a reduction makes.
#pragma once

#include <vector>

#include "kernels/product.hpp"

namespace eigencoder {

// The squares of this side along the diagonal are kept whole, so that no pass needs a mask. Vectors
// that meet the matrix are padded with zeros to a multiple of it.
template <class T>
inline constexpr Index kDiagonalSide = std::max<Index>(kLanes<T>, 4);

// For a length that is a multiple of the lanes.
template <class T>
T dot(const T* a, const T* b, Index length) {
  constexpr Index kChains = 4;  // independent sums in flight
  Vec<T> sums[kChains] = {T{0}, T{0}, T{0}, T{0}};
  Index col = 0;
  const auto add = [&](Vec<T>& total) {
    total = fma(Vec<T>::load(a + col), Vec<T>::load(b + col), total);
    col += kLanes<T>;
  };
  while (col + kChains * kLanes<T> <= length) {
#pragma GCC unroll 4
    for (Vec<T>& total : sums) add(total);
  }
  while (col < length) add(sums[0]);
  return sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// The change -(v w^T + w v^T).
template <class T>
struct RankTwo {
  T* v = nullptr;
  T* w = nullptr;

  // target -= v_times * v + w_times * w
  void subtract(T v_times, T w_times, T* target, Index length) const {
    const auto [first, second] = *this;
    for (Index col = 0; col < length; col += kLanes<T>) {
      const Vec<T> part = fma(Vec<T>::load(first + col), -v_times, Vec<T>::load(target + col));
      fma(Vec<T>::load(second + col), -w_times, part).store(target + col);
    }
  }
};

// Bands of one panel's height lie end to end, each only as wide as it must be.
template <class T>
class Triangle {
 public:
  // Entries that may be used after a row's diagonal.
  static constexpr Index kSpare = 8;

  explicit Triangle(Index size) : size_(round_up(size, kDiagonalSide<T>)), starts_(size_ + 1) {
    for (Index i = 0; i < size_; ++i) starts_[i + 1] = starts_[i] + stride(i);
    memory_ = Scratch<T>(starts_.back());
  }

  // With the rows of padding.
  [[nodiscard]] Index size() const { return size_; }
  T* row(Index i) { return memory_.data() + starts_[i]; }
  [[nodiscard]] const T* row(Index i) const { return memory_.data() + starts_[i]; }

  // An odd number of cache lines keeps the rows out of each other's cache sets.
  [[nodiscard]] Index stride(Index i) const {
    constexpr Index kLine = kCacheLineBytes / sizeof(T);
    const Index width = std::min(round_up(i + 1, kPanelWidth<T>), size_) + kSpare;
    return (ceil_div(width, kLine) / 2 * 2 + 1) * kLine;
  }

  // Adds what `rows` contribute to y = A * x, reading each entry once. If `Changes`, the same pass
  // first makes the change to them.
  template <bool Changes>
  void multiply(Range rows, bool backwards, RankTwo<T> change, const T* x, T* y) {
    constexpr Index kCount = Changes ? kTileVectors : 4;  // as many as the registers hold
    const Index groups = ceil_div(rows.size(), kCount);
    for (Index group = 0; group < groups; ++group) {
      const Index first = rows.begin + (backwards ? groups - 1 - group : group) * kCount;
      multiply_group<Changes, kCount>(first, change, x, y);
    }
  }

 private:
  template <bool Changes, int Count>
  [[gnu::always_inline]] void multiply_group(Index first, RankTwo<T> change, const T* x, T* y) {
    T* const top = row(first);
    const Index step = starts_[first + 1] - starts_[first];
    Vec<T> dots[Count];
    Vec<T> own_x[Count];
    Vec<T> own_v[Count];
    Vec<T> own_w[Count];
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) {
      dots[r] = T{0};
      own_x[r] = x[first + r];
      own_v[r] = Changes ? -change.v[first + r] : 0;
      own_w[r] = Changes ? -change.w[first + r] : 0;
    }
    // Returns `mirrored` plus the columns' share of the product.
    const auto visit = [&](Index col, Vec<T> mirrored) {
      const Vec<T> part = Vec<T>::load(x + col);
      const Vec<T> v = Changes ? Vec<T>::load(change.v + col) : part;
      const Vec<T> w = Changes ? Vec<T>::load(change.w + col) : part;
#pragma GCC unroll 4
      for (int r = 0; r < Count; ++r) {
        Vec<T> entries = Vec<T>::load(top + r * step + col);
        if constexpr (Changes) {
          entries = fma(own_v[r], w, fma(own_w[r], v, entries));
          entries.store(top + r * step + col);
        }
        dots[r] = fma(entries, part, dots[r]);
        mirrored = fma(entries, own_x[r], mirrored);
      }
      return mirrored;
    };
    const Index square = first - first % kDiagonalSide<T>;
    for (Index col = 0; col < square; col += kLanes<T>) {
      visit(col, Vec<T>::load(y + col)).store(y + col);
    }
    for (Index col = 0; col < kDiagonalSide<T>; col += kLanes<T>) visit(square + col, T{0});
#pragma GCC unroll 4
    for (int r = 0; r < Count; ++r) y[first + r] += sum(dots[r]);
  }

  Index size_;
  std::vector<Index> starts_;
  Scratch<T> memory_;
};

}  // namespace eigencoder
