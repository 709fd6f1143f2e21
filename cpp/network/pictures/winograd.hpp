// Winograd's F(4, 3): four outputs of a filter of three taps, from six products in place of twelve.
//
//   outputs = moments<4>(filter_points(taps) * signal_points(inputs))
//
// The points are 0, ±a, ±b and infinity. These a and b round several times less than 1 and 2.
#pragma once

#include <array>

#include "kernels/vec.hpp"

namespace eigencoder {

template <class T, std::size_t N>
using Line = std::array<Vec<T>, N>;

// The transforms along one axis. Without `Fast` they do nothing, which is a direct convolution.
template <class T, bool Fast>
struct Winograd {
  static constexpr std::size_t kTaps = 1;
  static constexpr std::size_t kOutputs = 1;
  static constexpr std::size_t kPoints = 1;

  static Line<T, 1> signal_points(const Line<T, 1>& x) { return x; }
  static Line<T, 1> filter_points(const Line<T, 1>& x) { return x; }
  static Line<T, 1> outputs(const Line<T, 1>& x) { return x; }
  static Line<T, 1> output_points(const Line<T, 1>& x) { return x; }
  static Line<T, 1> taps(const Line<T, 1>& x) { return x; }
};

template <class T>
struct Winograd<T, true> {
  static constexpr std::size_t kTaps = 3;
  static constexpr std::size_t kOutputs = 4;
  static constexpr std::size_t kPoints = 6;

  [[gnu::always_inline]] static Line<T, 6> signal_points(const Line<T, 6>& x) {
    const Vec<T> even_a = fma(x[2], -kB * kB, x[4]);
    const Vec<T> odd_a = fma(x[1], -kB * kB, x[3]);
    const Vec<T> even_b = fma(x[2], -kA * kA, x[4]);
    const Vec<T> odd_b = fma(x[1], -kA * kA, x[3]);
    return {fma(fma(x[0], -kB * kB, x[2]), -kA * kA, even_a),
            fma(odd_a, kA, even_a),
            fma(odd_a, -kA, even_a),
            fma(odd_b, kB, even_b),
            fma(odd_b, -kB, even_b),
            fma(odd_a, -kA * kA, fma(x[3], -kB * kB, x[5]))};
  }
  [[gnu::always_inline]] static Line<T, 6> filter_points(const Line<T, 3>& taps) {
    return weighted(values(taps));
  }
  [[gnu::always_inline]] static Line<T, 4> outputs(const Line<T, 6>& x) { return moments<4>(x); }

  // The transposes of `outputs` and `filter_points`, for the gradient in the taps.
  [[gnu::always_inline]] static Line<T, 6> output_points(const Line<T, 4>& y) { return values(y); }
  [[gnu::always_inline]] static Line<T, 3> taps(const Line<T, 6>& x) {
    return moments<3>(weighted(x));
  }

 private:
  static constexpr T kA = 0.625;
  static constexpr T kB = 1.5;

  // Of the polynomial with these coefficients, at the points.
  template <std::size_t N>
  [[gnu::always_inline]] static Line<T, 6> values(const Line<T, N>& c) {
    const Vec<T> even_a = fma(c[2], kA * kA, c[0]);
    const Vec<T> even_b = fma(c[2], kB * kB, c[0]);
    const Vec<T> odd_a = N == 4 ? fma(c.back(), kA * kA, c[1]) : c[1];
    const Vec<T> odd_b = N == 4 ? fma(c.back(), kB * kB, c[1]) : c[1];
    return {c[0],
            fma(odd_a, kA, even_a),
            fma(odd_a, -kA, even_a),
            fma(odd_b, kB, even_b),
            fma(odd_b, -kB, even_b),
            c.back()};
  }

  // The transpose of `values`.
  template <std::size_t N>
  [[gnu::always_inline]] static Line<T, N> moments(const Line<T, 6>& x) {
    const Vec<T> even_a = x[1] + x[2];
    const Vec<T> odd_a = x[1] - x[2];
    const Vec<T> even_b = x[3] + x[4];
    const Vec<T> odd_b = x[3] - x[4];
    Line<T, N> result;
    result[0] = x[0] + even_a + even_b;
    result[1] = fma(odd_a, kA, odd_b * kB);
    if constexpr (N == 3) {
      result[2] = fma(even_a, kA * kA, fma(even_b, kB * kB, x[5]));
    } else {
      result[2] = fma(even_a, kA * kA, even_b * (kB * kB));
      result[3] = fma(odd_a, kA * kA * kA, fma(odd_b, kB * kB * kB, x[5]));
    }
    return result;
  }

  // By Lagrange's denominators.
  [[gnu::always_inline]] static Line<T, 6> weighted(const Line<T, 6>& x) {
    constexpr T kAtZero = 1 / (kA * kA * kB * kB);
    constexpr T kAtA = 1 / (2 * kA * kA * (kA * kA - kB * kB));
    constexpr T kAtB = 1 / (2 * kB * kB * (kB * kB - kA * kA));
    return {x[0] * kAtZero, x[1] * kAtA, x[2] * kAtA, x[3] * kAtB, x[4] * kAtB, x[5]};
  }
};

// The vectors entry(0), entry(1), ..., which are computed in that order.
template <std::size_t N, class Entry>
[[gnu::always_inline]] inline auto line_of(const Entry& entry) {
  std::array<decltype(entry(0)), N> line;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < N; ++i) line[i] = entry(i);
  return line;
}

// Applies `First` to each of the lines that load(i) gives, and `Second` across them. Entry i of
// the result's line j goes to store(j, i, value).
template <auto First, auto Second, std::size_t Lines, class Load, class Store>
[[gnu::always_inline]] inline void transform_block(const Load& load, const Store& store) {
  using Half = decltype(First(load(0)));
  std::array<Half, Lines> halves;
#pragma GCC unroll 6
  for (std::size_t i = 0; i < Lines; ++i) halves[i] = First(load(i));
#pragma GCC unroll 6
  for (std::size_t j = 0; j < std::tuple_size_v<Half>; ++j) {
    const auto result = Second(line_of<Lines>([&](Index i) { return halves[i][j]; }));
#pragma GCC unroll 6
    for (std::size_t i = 0; i < result.size(); ++i) store(j, i, result[i]);
  }
}

}  // namespace eigencoder
