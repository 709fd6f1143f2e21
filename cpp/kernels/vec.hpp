// One SIMD register, on Eigen's packets. The only file that names Eigen::internal.
#pragma once

#include <Eigen/Core>
#include <array>
#include <bit>
#include <cstdint>
#include <numbers>

#include "runtime/index.hpp"

namespace eigencoder {

namespace packet = Eigen::internal;

template <class T>
struct Vec {
  using Packet = typename packet::packet_traits<T>::type;
  static constexpr Index kLanes = packet::packet_traits<T>::size;

  Packet raw;

  Vec() = default;
  Vec(Packet value) : raw(value) {}
  Vec(T value) : raw(packet::pset1<Packet>(value)) {}

  static Vec load(const T* source) { return packet::ploadu<Packet>(source); }
  void store(T* target) const { packet::pstoreu(target, raw); }

  // A mask that is set in the first `count` lanes.
  static Vec first_lanes(Index count) {
    return Vec(packet::plset<Packet>(T{0})) < Vec(static_cast<T>(count));
  }

  friend Vec operator+(Vec a, Vec b) { return packet::padd(a.raw, b.raw); }
  friend Vec operator-(Vec a, Vec b) { return packet::psub(a.raw, b.raw); }
  friend Vec operator*(Vec a, Vec b) { return packet::pmul(a.raw, b.raw); }
  friend Vec operator/(Vec a, Vec b) { return packet::pdiv(a.raw, b.raw); }
  friend Vec operator-(Vec a) { return packet::pnegate(a.raw); }
  friend Vec fma(Vec a, Vec b, Vec c) { return packet::pmadd(a.raw, b.raw, c.raw); }
  friend Vec max(Vec a, Vec b) { return packet::pmax(a.raw, b.raw); }
  friend Vec min(Vec a, Vec b) { return packet::pmin(a.raw, b.raw); }
  friend Vec abs(Vec a) { return packet::pabs(a.raw); }
  friend Vec sqrt(Vec a) { return packet::psqrt(a.raw); }
  friend Vec rounded(Vec a) { return packet::print(a.raw); }
  friend T sum(Vec a) { return packet::predux(a.raw); }
  friend T largest(Vec a) { return packet::predux_max(a.raw); }

  // Comparisons give masks: all bits of a lane set, or none.
  friend Vec operator<(Vec a, Vec b) { return packet::pcmp_lt(a.raw, b.raw); }
  friend Vec is_number(Vec a) { return packet::pcmp_eq(a.raw, a.raw); }
  friend Vec operator&(Vec mask, Vec a) { return packet::pand(mask.raw, a.raw); }
  friend Vec select(Vec mask, Vec yes, Vec no) {
    return packet::pselect(mask.raw, yes.raw, no.raw);
  }
};

template <class T>
inline constexpr Index kLanes = Vec<T>::kLanes;

// load_first reads `count` lanes, at most a vector's. Without masks it reads the whole vector.
#if defined(EIGEN_VECTORIZE_AVX512)
inline constexpr bool kMaskedLoads = true;
inline Vec<float> load_first(const float* source, Index count) {
  return _mm512_maskz_loadu_ps((1U << count) - 1, source);
}
inline Vec<double> load_first(const double* source, Index count) {
  return _mm512_maskz_loadu_pd((1U << count) - 1, source);
}
#elif defined(EIGEN_VECTORIZE_AVX)
inline constexpr bool kMaskedLoads = true;
inline Vec<float> load_first(const float* source, Index count) {
  return _mm256_maskload_ps(source, _mm256_castps_si256(Vec<float>::first_lanes(count).raw));
}
inline Vec<double> load_first(const double* source, Index count) {
  return _mm256_maskload_pd(source, _mm256_castpd_si256(Vec<double>::first_lanes(count).raw));
}
#else
inline constexpr bool kMaskedLoads = false;
template <class T>
Vec<T> load_first(const T* source, Index /*count*/) {
  return Vec<T>::load(source);
}
#endif

template <class T, class Function>
Vec<T> map_lanes(Vec<T> a, const Function& function) {
  std::array<T, kLanes<T>> lanes;
  a.store(lanes.data());
  for (T& lane : lanes) lane = function(lane);
  return Vec<T>::load(lanes.data());
}

template <class T>
Vec<T> log(Vec<T> a) {
  if constexpr (packet::packet_traits<T>::HasLog) {
    return packet::plog(a.raw);
  } else {
    return map_lanes(a, [](T lane) { return std::log(lane); });
  }
}

// Its terms fall in degree.
[[gnu::always_inline]] inline Vec<float> horner(Vec<float> x, float highest, auto... terms) {
  Vec<float> total = highest;
  ((total = fma(total, x, terms)), ...);
  return total;
}

// log(1 + a), for a from zero to one. The polynomial is within 3e-7 of it, relatively.
inline Vec<double> log_one_plus(Vec<double> a) { return log(a + 1.0); }
inline Vec<float> log_one_plus(Vec<float> a) {
  return a * horner(a, -0.008778925F, 0.044986544F, -0.10902279F, 0.17847201F, -0.24536864F,
                    0.33284063F, -0.4999818F, 1.0F);
}

inline Vec<double> exp(Vec<double> a) { return packet::pexp(a.raw); }

// Half the instructions of Eigen's, and within 5e-7. Denormal results become zero.
inline Vec<float> exp(Vec<float> a) {
  using Bits [[gnu::vector_size(sizeof a)]] = std::uint32_t;
  // Adding this rounds to a whole number, and leaves the exponent's bits at the mantissa's end.
  constexpr float kRounder = 0x1.8p23F + 127;
  const Vec<float> x = min(max(a, -88.0F), 89.0F);
  const Vec<float> whole = fma(x, std::numbers::log2e_v<float>, kRounder);
  const Vec<float> r = fma(whole - kRounder, -std::numbers::ln2_v<float>, x);
  return horner(r, 0.0082902295F, 0.04189839F, 0.1666764F, 0.49999146F, 0.9999997F, 1.0F) *
         std::bit_cast<Vec<float>>(std::bit_cast<Bits>(whole) << 23U);
}

inline Vec<float> tanh(Vec<float> a) { return packet::ptanh(a.raw); }

// Eigen 3.4 has no float64 packet tanh. This one is accurate in absolute terms.
inline Vec<double> tanh(Vec<double> a) {
  const Vec<double> decay = exp(abs(a) * -2.0);
  const Vec<double> size = (1.0 - decay) / (1.0 + decay);
  return select(a < 0.0, -size, size);
}

// Calls body(j, column) for the columns of a square of kLanes x kLanes entries, in order.
template <class T, class Body>
[[gnu::always_inline]] inline void for_columns_of_square(const T* source, Index stride,
                                                         const Body& body) {
  packet::PacketBlock<typename Vec<T>::Packet, kLanes<T>> block;
  for (Index i = 0; i < kLanes<T>; ++i) block.packet[i] = Vec<T>::load(source + i * stride).raw;
  packet::ptranspose(block);
#pragma GCC unroll 16
  for (Index j = 0; j < kLanes<T>; ++j) body(j, Vec<T>(block.packet[j]));
}

#if defined(EIGEN_VECTORIZE_AVX) && !defined(EIGEN_VECTORIZE_AVX512)
// Loading half a register at a time does the shuffles across halves, which are the slow ones.
template <class Body>
[[gnu::always_inline]] inline void for_columns_of_square(const float* source, Index stride,
                                                         const Body& body) {
#pragma GCC unroll 2
  for (Index j = 0; j < 8; j += 4) {
    const auto load = [=](Index row) {
      return _mm256_loadu2_m128(source + (row + 4) * stride + j, source + row * stride + j);
    };
    const __m256 rows[4]{load(0), load(1), load(2), load(3)};
    const __m256 top[2]{_mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[0], rows[1])};
    const __m256 low[2]{_mm256_unpacklo_ps(rows[2], rows[3]), _mm256_unpackhi_ps(rows[2], rows[3])};
#pragma GCC unroll 2
    for (Index pair = 0; pair < 2; ++pair) {
      body(j + 2 * pair, Vec<float>(_mm256_shuffle_ps(top[pair], low[pair], 0x44)));
      body(j + 2 * pair + 1, Vec<float>(_mm256_shuffle_ps(top[pair], low[pair], 0xEE)));
    }
  }
}
#endif

// Transposes such a square.
template <class T>
void transpose_square(const T* source, Index source_stride, T* target, Index target_stride) {
  for_columns_of_square(source, source_stride,
                        [=](Index j, Vec<T> column) { column.store(target + j * target_stride); });
}

// The same for `rows` x `cols` entries of a square. The target's rows are written whole.
template <class T>
void transpose_part(const T* source, Index source_stride, Index rows, Index cols, T* target,
                    Index target_stride) {
  if (rows == kLanes<T> && cols == kLanes<T>) {
    return transpose_square(source, source_stride, target, target_stride);
  }
  packet::PacketBlock<typename Vec<T>::Packet, kLanes<T>> block;
  for (Index i = 0; i < kLanes<T>; ++i) {
    block.packet[i] = (i < rows ? load_first(source + i * source_stride, cols) : T{0}).raw;
  }
  packet::ptranspose(block);
  for (Index i = 0; i < kLanes<T>; ++i) {
    if (i < cols) Vec<T>(block.packet[i]).store(target + i * target_stride);
  }
}

}  // namespace eigencoder
