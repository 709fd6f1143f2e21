// Borrowed views of callers' data. Free of Eigen, so that the bindings compile once for all
// instruction sets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <variant>
#include <vector>

#include "runtime/index.hpp"

namespace eigencoder {

enum class Dtype : std::uint8_t { u8, i8, u16, i16, i32, i64, f32, f64 };

template <class T>
inline constexpr Dtype kDtypeOf = std::is_same_v<T, float> ? Dtype::f32 : Dtype::f64;

// Calls action(float{}) or action(double{}).
template <class Action>
auto with_float_type(Dtype dtype, const Action& action) {
  return dtype == Dtype::f32 ? action(float{}) : action(double{});
}

// Strides are in bytes, of any sign and alignment.
struct DenseView {
  const std::byte* data = nullptr;
  Dtype dtype = Dtype::f64;
  Index rows = 0;
  Index cols = 0;
  Index row_stride = 0;
  Index col_stride = 0;

  [[nodiscard]] DenseView transposed() const {
    return {data, dtype, cols, rows, col_stride, row_stride};
  }
};

// Compressed rows, with ascending columns in each row.
struct SparseView {
  const double* values = nullptr;
  const std::int32_t* columns = nullptr;
  const std::int64_t* row_starts = nullptr;
  Index rows = 0;
  Index cols = 0;

  [[nodiscard]] Index entries() const { return row_starts[rows]; }
};

// Entry x of column j stands for (x - shift[j]) * factor[j]. The factor, or both, may be null.
struct Scaling {
  const double* shift = nullptr;
  const double* factor = nullptr;
  // If not null, a finite x is first clamped between these. They need a factor.
  const double* lowest = nullptr;
  const double* highest = nullptr;
};

// Matrices stacked one above the other, and how to scale them.
struct Table {
  std::vector<std::variant<DenseView, SparseView>> parts;
  Index rows = 0;
  Index cols = 0;
  Scaling scaling;
};

// A contiguous row-major float32 or float64 result.
struct Output {
  void* data = nullptr;
  Dtype dtype = Dtype::f64;
  Index rows = 0;
  Index cols = 0;
};

}  // namespace eigencoder
