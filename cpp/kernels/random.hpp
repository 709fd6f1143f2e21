// Counter-based random numbers: a value depends on its key and position, never on which thread
// draws it or when.
#pragma once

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
    return widen<T>(draw(first, 0));
  }

  // Standard normal values, by the Box-Muller transform.
  template <class T>
  [[nodiscard]] Vec<T> normal(Index first) const {
    const Vec<float> radius = sqrt(log(draw(first, 0)) * -2.0F);
    return widen<T>(radius * cos(draw(first, 0x9E3779B9U) * std::numbers::pi_v<float>));
  }

 private:
  using Bits [[gnu::vector_size(sizeof(Vec<float>))]] = std::uint32_t;
  using Integers [[gnu::vector_size(sizeof(Vec<float>))]] = std::int32_t;

  [[nodiscard]] Vec<float> draw(Index first, std::uint32_t salt) const {
    Bits x{};
    for (std::uint32_t lane = 0; lane < kLanes<float>; ++lane) x[lane] = lane;
    // Wellons's "lowbias32" integer hash, with half of the key entering at each round.
    x += static_cast<std::uint32_t>(first) + static_cast<std::uint32_t>(key_);
    x = (x ^ (x >> 16U)) * 0x7FEB352DU + (static_cast<std::uint32_t>(key_ >> 32U) ^ salt);
    x = (x ^ (x >> 15U)) * 0x846CA68BU;
    x = ((x ^ (x >> 16U)) >> 8U) | 1U;
    using Packet = Vec<float>::Packet;
    return Vec<float>(__builtin_convertvector(reinterpret_cast<Integers>(x), Packet)) * 0x1p-24F;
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
