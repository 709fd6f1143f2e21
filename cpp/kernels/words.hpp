// Narrow numbers, packed into 32-bit words along the depth of a product. One instruction multiplies
// the numbers of two words in pairs and adds the results to a sum, so words go through the same
// register tile as floats. Where the CPU has no such instruction, a word is one float.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __SSE2__
#include <immintrin.h>
#endif

#include "kernels/vec.hpp"

namespace eigencoder {

template <class Word>
struct WordTraits {
  using Sum = Word;
  static constexpr Index kNumbers = 1;
};

template <class Word>
using SumOf = typename WordTraits<Word>::Sum;

template <class Word>
inline constexpr Index kNumbersPerWord = WordTraits<Word>::kNumbers;

template <class Word>
constexpr Index words_for(Index numbers) {
  return ceil_div(numbers, kNumbersPerWord<Word>);
}

using Int32Lanes [[gnu::vector_size(sizeof(Vec<float>))]] = std::int32_t;

// A register of words, or of integer sums.
template <class T>
  requires(!std::is_floating_point_v<T>)
struct Vec<T> {
  static constexpr Index kLanes = Vec<float>::kLanes;

  Int32Lanes raw;

  Vec() = default;
  Vec(Int32Lanes value) : raw(value) {}
  Vec(T value) : raw(Int32Lanes{} + static_cast<std::int32_t>(value)) {}

  static Vec load(const T* source) {
    Vec loaded;
    std::memcpy(&loaded.raw, source, sizeof raw);
    return loaded;
  }
  void store(T* target) const { std::memcpy(target, &raw, sizeof raw); }
};

#ifdef __SSE2__

enum class IntegerWord : std::int32_t {};

template <>
struct WordTraits<IntegerWord> {
  using Sum = std::int32_t;
#ifdef __AVX512VNNI__
  static constexpr Index kNumbers = 4;  // unsigned bytes on the left, signed ones on the right
#else
  static constexpr Index kNumbers = 2;
#endif
};

inline Vec<std::int32_t> fma(Vec<IntegerWord> a, Vec<IntegerWord> b, Vec<std::int32_t> c) {
#if defined(__AVX512VNNI__)
  return Int32Lanes(_mm512_dpbusd_epi32(__m512i(c.raw), __m512i(a.raw), __m512i(b.raw)));
#elif defined(__AVX512BW__)
  return c.raw + Int32Lanes(_mm512_madd_epi16(__m512i(a.raw), __m512i(b.raw)));
#elif defined(__AVX2__)
  // The tile takes every register. Left to itself, the compiler reorders and copies the sums.
  asm("vpaddd %1, %0, %0" : "+x"(c.raw) : "x"(_mm256_madd_epi16(__m256i(a.raw), __m256i(b.raw))));
  return c;
#else
  return c.raw + Int32Lanes(_mm_madd_epi16(__m128i(a.raw), __m128i(b.raw)));
#endif
}

#else
using IntegerWord = float;
#endif

#ifdef __AVX512BF16__

enum class BfloatWord : std::int32_t {};

template <>
struct WordTraits<BfloatWord> {
  using Sum = float;
  static constexpr Index kNumbers = 2;
};

inline Vec<float> fma(Vec<BfloatWord> a, Vec<BfloatWord> b, Vec<float> c) {
  return _mm512_dpbf16_ps(c.raw, __m512bh(a.raw), __m512bh(b.raw));
}

// Rounds the lanes of `first` and then those of `second`: a word holds neighbouring lanes.
inline Vec<BfloatWord> concatenate(Vec<float> first, Vec<float> second) {
  return Int32Lanes(_mm512_cvtne2ps_pbh(second.raw, first.raw));
}

// Word i holds lane i of `first` and lane i of `second`.
inline Vec<BfloatWord> interleave(Vec<float> first, Vec<float> second) {
  constexpr Int32Lanes kLane{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Int32Lanes sources = kLane + (kLane + 16) * 0x10000;
  return Int32Lanes(
      _mm512_permutexvar_epi16(__m512i(sources), __m512i(concatenate(first, second).raw)));
}

#else
using BfloatWord = float;
#endif

}  // namespace eigencoder
