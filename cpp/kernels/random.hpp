// Counter-based random numbers: a value depends on its key and position, never on which thread
// draws it or when.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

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
  // linear in log(1 - v^2). The polynomials are fits that err by under 0.02% of the quantile.
  template <class T>
  [[nodiscard]] Vec<T> normal(Index first) const {
    constexpr std::array kLog2OfMantissa{-2.800328F, 5.091594F,   -3.550647F,
                                         1.63106F,   -0.4165375F, 0.04487062F};
    constexpr std::array kSquaredRatio{1.57121F,       -0.5666561F,    0.07524402F,
                                       0.0003322064F,  -0.0005713982F, -4.995472e-05F,
                                       -1.772601e-06F, -2.34551e-08F};
    const Vec<float> v = fma(draw(first), 2.0F, -1.0F);
    const auto bits = std::bit_cast<Bits>((1.0F - v) * (1.0F + v));
    const auto mantissa = std::bit_cast<Vec<float>>((bits & 0x7FFFFFU) | 0x3F800000U);
    const Vec<float> logarithm =
        as_floats(bits >> 23U) - 127.0F + polynomial(kLog2OfMantissa, mantissa);
    return widen<T>(v * sqrt(polynomial(kSquaredRatio, logarithm)));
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

  // The terms rise in degree. Taking them in pairs halves the chain of dependent steps.
  template <std::size_t Count>
  static Vec<float> polynomial(const std::array<float, Count>& terms, Vec<float> x) {
    static_assert(Count % 2 == 0);
    Vec<float> total = fma(x, terms[Count - 1], terms[Count - 2]);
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
