// Counter-based random numbers: a value depends on its key and position, never on which thread
// draws it or when. python/eigencoder/_graph/random.py gives the same values.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <numbers>

#include "kernels/vec.hpp"

namespace eigencoder {

class RandomField {
 public:
  RandomField() = default;
  explicit RandomField(std::uint64_t key) : key_(key) {}

  // An independent field for each label (the SplitMix64 finaliser).
  [[nodiscard]] RandomField split(Index label) const {
    std::uint64_t z = key_ + 0x9E3779B97F4A7C15ULL * (static_cast<std::uint64_t>(label) + 1);
    z = (z ^ (z >> 30U)) * 0xBF58476D1CE4E5B9ULL;
    z = (z ^ (z >> 27U)) * 0x94D049BB133111EBULL;
    return RandomField(z ^ (z >> 31U));
  }

  // Values in (0, 1) at positions `first`, `first` + 1 and so on.
  template <class T>
  [[nodiscard]] Vec<T> uniform(Index first) const {
    return widen<T>(draw(first));
  }

  // Standard normal values, by the quantile function. With v = 2u - 1, (quantile / v)^2 is nearly
  // linear in log(1 - v^2). The polynomial is a fit that errs by under 0.02% of the quantile.
  template <class T>
  [[nodiscard]] Vec<T> normal(Index first) const {
    constexpr std::array<T, 8> kSquaredRatio{1.57121,       -0.5666561,    0.07524402,
                                             0.0003322064,  -0.0005713982, -4.995472e-05,
                                             -1.772601e-06, -2.34551e-08};
    const Vec<T> v = fma(uniform<T>(first), T{2}, T{-1});
    return v * sqrt(polynomial(kSquaredRatio, log2((T{1} - v) * (T{1} + v))));
  }

 private:
  using Bits [[gnu::vector_size(sizeof(Vec<float>))]] = std::uint32_t;
  using Integers [[gnu::vector_size(sizeof(Vec<float>))]] = std::int32_t;

  [[nodiscard]] Vec<float> draw(Index first) const {
    Bits x{};
    for (std::uint32_t lane = 0; lane < kLanes<float>; ++lane) x[lane] = lane;
    // Wellons's "lowbias32" integer hash, with half of the key entering at each round.
    x += static_cast<std::uint32_t>(first) + static_cast<std::uint32_t>(key_);
    x = (x ^ (x >> 16U)) * 0x7FEB352DU + static_cast<std::uint32_t>(key_ >> 32U);
    x = (x ^ (x >> 15U)) * 0x846CA68BU;
    x = ((x ^ (x >> 16U)) >> 8U) | 1U;
    return as_floats(x) * 0x1p-24F;
  }

  static Vec<float> as_floats(Bits small) {
    return __builtin_convertvector(reinterpret_cast<Integers>(small), Vec<float>::Packet);
  }

  static Vec<double> log2(Vec<double> x) { return log(x) * std::numbers::log2e; }

  // To within 2e-5, from the exponent's bits and a fit on the mantissa.
  static Vec<float> log2(Vec<float> x) {
    constexpr std::array kOfMantissa{-2.800328F, 5.091594F,   -3.550647F,
                                     1.63106F,   -0.4165375F, 0.04487062F};
    const auto bits = std::bit_cast<Bits>(x);
    const auto mantissa = std::bit_cast<Vec<float>>((bits & 0x7FFFFFU) | 0x3F800000U);
    return as_floats(bits >> 23U) - 127.0F + polynomial(kOfMantissa, mantissa);
  }

  // The terms rise in degree. Taking them in pairs halves the chain of dependent steps.
  template <class T, std::size_t Count>
  static Vec<T> polynomial(const std::array<T, Count>& terms, Vec<T> x) {
    static_assert(Count % 2 == 0);
    Vec<T> total = fma(x, terms[Count - 1], terms[Count - 2]);
    for (std::size_t i = Count - 2; i > 0; i -= 2) {
      total = fma(total, x * x, fma(x, terms[i - 1], terms[i - 2]));
    }
    return total;
  }

  template <class T>
  static Vec<T> widen(Vec<float> values) {
    if constexpr (std::is_same_v<T, float>) {
      return values;
    } else {
      std::array<T, kLanes<T>> lanes;
      for (Index lane = 0; lane < kLanes<T>; ++lane) lanes[lane] = values.raw[lane];
      return Vec<T>::load(lanes.data());
    }
  }

  std::uint64_t key_ = 0;
};

}  // namespace eigencoder
