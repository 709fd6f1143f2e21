#include "kernels/transfer.hpp"

#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/spans.hpp"

namespace eigencoder {
namespace {

template <class Source>
Source read(const void* address) {
  Source value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Up to kSlabCols columns of some rows of a matrix, and their place in a panel matrix.
template <class T>
struct Slab {
  const std::byte* corner;
  Index corner_row;  // in the selection's numbering
  Index row_stride;
  Index col_stride;
  RowSelection rows;
  Index cols;
  PanelView<T> target;

  [[nodiscard]] const std::byte* row(Index i) const {
    return corner + (rows[i] - corner_row) * row_stride;
  }
};

// One row, or four side by side, so that each column's scaling is read once for all of them.
template <class Source, int Rows, class T, class Convert>
void convert_rows(const Slab<T> slab, Index first, const Convert convert) {
  const Index ahead = std::max<Index>(Rows, 2048 / (slab.cols * Index{sizeof(Source)}));
  std::array<const std::byte*, Rows> sources;
  std::array<const std::byte*, Rows> upcoming;
  for (Index i = 0; i < Rows; ++i) {
    sources[i] = slab.row(first + i);
    upcoming[i] = first + i + ahead < slab.rows.size() ? slab.row(first + i + ahead) : sources[i];
  }
  const auto at = [&](Index i, Index col) __attribute__((always_inline)) {
    return convert(read<Source>(sources[i] + col * sizeof(Source)), col);
  };
  for_each_span<T>(slab.cols, [&](Index col, auto count) {
    for (const std::byte* row : upcoming) {
      for (Index byte = 0; byte < count * Index{sizeof(Source)}; byte += kCacheLineBytes) {
        __builtin_prefetch(row + col * sizeof(Source) + byte, 0, 2);
      }
    }
    T* out = slab.target.at(first, col);
#pragma omp simd
    for (Index j = 0; j < count(); ++j) {
      if constexpr (Rows == 1) {
        out[j] = at(0, col + j);
      } else {
        // All are read before any is stored, since a store might alias the scaling.
        const T a = at(0, col + j);
        const T b = at(1, col + j);
        const T c = at(2, col + j);
        const T d = at(3, col + j);
        out[j] = a;
        out[j + kPanelWidth<T>] = b;
        out[j + 2 * kPanelWidth<T>] = c;
        out[j + 3 * kPanelWidth<T>] = d;
      }
    }
  });
}

template <class Source, class T, class Convert>
void convert_row_major(const Slab<T> slab, const Convert convert) {
  Index i = 0;
  // Other types spend their time on conversion.
  if constexpr (std::is_same_v<Source, T>) {
    for (; i + 4 <= slab.rows.size(); i += 4) convert_rows<Source, 4>(slab, i, convert);
  }
  for (; i < slab.rows.size(); ++i) convert_rows<Source, 1>(slab, i, convert);
}

// Columns of a few rows are too short for vectors, so each row is first made contiguous.
template <class Source, class T, class Convert>
void convert_few_rows(const Slab<T> slab, const Convert convert) {
  std::array<Source, kSlabCols> row;
  for (Index i = 0; i < slab.rows.size(); ++i) {
    const std::byte* source = slab.row(i);
    for (Index j = 0; j < slab.cols; ++j) row[j] = read<Source>(source + j * slab.col_stride);
    const PanelView<T> target{slab.target.at(i, 0), slab.target.panel_stride};
    const auto* corner = reinterpret_cast<const std::byte*>(row.data());
    convert_rows<Source, 1>(Slab<T>{corner, 0, 0, sizeof(Source), {{0, 1}}, slab.cols, target}, 0,
                            convert);
  }
}

// Converts a vector's width of columns at a time, each along its length, and transposes them.
template <class Source, class T, class Convert>
void convert_by_columns(const Slab<T> slab, const Convert convert) {
  constexpr Index kSide = kLanes<T>;
  constexpr Index kRun = 96;
  const bool runs = slab.rows.order == nullptr && slab.row_stride == sizeof(Source);
  alignas(kCacheLineBytes) std::array<T, kSide * kRun> columns;
  for (Index col = 0; col < slab.cols; col += kSide) {
    const Index width = std::min(kSide, slab.cols - col);
    for (Index first = 0; first < slab.rows.size(); first += kRun) {
      const Index height = std::min(kRun, slab.rows.size() - first);
      for (Index j = 0; j < width; ++j) {
        const Index offset = (col + j) * slab.col_stride;
        T* out = columns.data() + j * kRun;
        if (!runs) {
          for (Index i = 0; i < height; ++i) {
            out[i] = convert(read<Source>(slab.row(first + i) + offset), col + j);
          }
          continue;
        }
        const std::byte* source = slab.row(first) + offset;
        for (Index byte = 0; byte < height * Index{sizeof(Source)}; byte += kCacheLineBytes) {
          __builtin_prefetch(source + 2 * kSide * slab.col_stride + byte);
        }
#pragma omp simd
        for (Index i = 0; i < height; ++i) {
          out[i] = convert(read<Source>(source + i * sizeof(Source)), col + j);
        }
      }
      for (Index i = 0; i < height; i += kSide) {
        transpose_part(columns.data() + i, kRun, width, std::min(kSide, height - i),
                       slab.target.at(first + i, col), kPanelWidth<T>);
      }
    }
  }
}

// A slab's scaling. The same values give the same bits, whatever their type and layout.
template <class T>
class SlabScaling {
 public:
  SlabScaling(Scaling scaling, Index first_col, Index cols)
      : shift_(scaling.shift != nullptr ? scaling.shift + first_col : nullptr),
        factor_(scaling.factor != nullptr ? scaling.factor + first_col : kOnes.data()) {
    if (std::is_same_v<T, float> && shift_ != nullptr) single_ = split(cols);
    if (scaling.lowest == nullptr) return;
    limited_ = true;
    scale_limits(scaling.lowest + first_col, cols, lowest_);
    scale_limits(scaling.highest + first_col, cols, highest_);
  }

  // Calls run(convert), where convert(x, j) scales a value of column j.
  template <class Source, class Run>
  void apply(const Run& run) const {
    if (shift_ == nullptr) return run([](Source x, Index /*j*/) { return static_cast<T>(x); });
    if constexpr (std::is_same_v<T, float>) {
      constexpr bool kFitsFloat = sizeof(Source) <= 2 || std::is_same_v<Source, float>;
      using Exact = std::conditional_t<kFitsFloat, float, double>;
      if (single_) {
        return run_within_limits<Source>(run, [this](Source x, Index j) {
          const auto near = static_cast<float>(static_cast<Exact>(x) - high_[j]);
          return (near - low_[j]) * single_factor_[j];
        });
      }
    }
    run_within_limits<Source>(run, [shift = shift_, factor = factor_](Source x, Index j) {
      return static_cast<T>((static_cast<double>(x) - shift[j]) * factor[j]);
    });
  }

 private:
  static constexpr std::uint64_t kFloatBits = ~std::uint64_t{0} << 29U;  // of a double's
  static constexpr auto kOnes = [] {
    std::array<double, kSlabCols> ones{};
    ones.fill(1);
    return ones;
  }();

  void scale_limits(const double* limits, Index cols, std::array<T, kSlabCols>& scaled) const {
#pragma omp simd
    for (Index j = 0; j < cols; ++j)
      scaled[j] = static_cast<T>((limits[j] - shift_[j]) * factor_[j]);
  }

  // Infinity and NaN pass, so that they are still found.
  template <class Source, class Run, class Scale>
  void run_within_limits(const Run& run, const Scale& scale) const {
    if (!limited_) return run(scale);
    run([this, scale](Source x, Index j) {
      const T scaled = scale(x, j);
      const T low = lowest_[j];
      const T high = highest_[j];
      const T raised = scaled < low ? low : scaled;
      const T limited = raised > high ? high : raised;
      if constexpr (std::is_floating_point_v<Source>) {
        return std::abs(x) == std::numeric_limits<Source>::infinity() ? scaled : limited;
      }
      return limited;
    });
  }

  // float32 arithmetic is several times faster, and with the shift in two parts a large offset
  // costs it no digits. Returns whether it has the range, and the second part is small once scaled.
  bool split(Index cols) {
    const double* shift = shift_;
    const double* factor = factor_;
#pragma omp simd
    for (Index j = 0; j < cols; ++j) {
      // GCC 12's vectoriser drops the rounding of a cast to float and back, so bits are masked.
      const std::uint64_t bits = read<std::uint64_t>(shift + j) & kFloatBits;
      const auto high = read<double>(&bits);
      high_[j] = static_cast<float>(high);
      low_[j] = static_cast<float>(shift[j] - high);
      single_factor_[j] = static_cast<float>(factor[j]);
    }
    int unfit = 0;
    for (Index j = 0; j < cols; ++j) {
      const float size = std::abs(single_factor_[j]);
      unfit += static_cast<int>(size < 1e-15F) + static_cast<int>(size > 1e15F) +
               static_cast<int>(std::abs(high_[j]) > 1e30F) +
               static_cast<int>(std::abs(low_[j]) * size > 1);
    }
    return unfit == 0;
  }

  alignas(kCacheLineBytes) std::array<float, kSlabCols> high_;
  std::array<float, kSlabCols> low_;
  std::array<float, kSlabCols> single_factor_;
  std::array<T, kSlabCols> lowest_;
  std::array<T, kSlabCols> highest_;
  const double* shift_;
  const double* factor_;
  bool single_ = false;
  bool limited_ = false;
};

template <class Source, class T>
void scale_rows(const DenseView& matrix, Index row_offset, RowSelection rows, Range cols,
                Scaling scaling, PanelMatrix<T>& target, Index first_row) {
  for (Index col = cols.begin; col < cols.end; col += kSlabCols) {
    const Slab<T> slab{matrix.data + col * matrix.col_stride,
                       row_offset,
                       matrix.row_stride,
                       matrix.col_stride,
                       rows,
                       std::min(kSlabCols, cols.end - col),
                       {target.at(first_row, col - cols.begin), target.panel_stride()}};
    SlabScaling<T>(scaling, col, slab.cols).template apply<Source>([&](const auto& convert) {
      if (slab.col_stride == sizeof(Source)) return convert_row_major<Source>(slab, convert);
      rows.size() < 8 ? convert_few_rows<Source>(slab, convert)
                      : convert_by_columns<Source>(slab, convert);
    });
  }
}

template <class T>
void read_part(const DenseView& matrix, Index row_offset, RowSelection rows, Range cols,
               Scaling scaling, PanelMatrix<T>& target, Index first_row) {
  const auto as = [&]<class Source>(Source /*type*/) {
    scale_rows<Source>(matrix, row_offset, rows, cols, scaling, target, first_row);
  };
  switch (matrix.dtype) {
    case Dtype::u8:
      return as(std::uint8_t{});
    case Dtype::i8:
      return as(std::int8_t{});
    case Dtype::u16:
      return as(std::uint16_t{});
    case Dtype::i16:
      return as(std::int16_t{});
    case Dtype::i32:
      return as(std::int32_t{});
    case Dtype::i64:
      return as(std::int64_t{});
    case Dtype::f32:
      return as(float{});
    case Dtype::f64:
      return as(double{});
  }
}

template <class T>
void read_part(const SparseView& matrix, Index row_offset, RowSelection rows, Range cols,
               Scaling scaling, PanelMatrix<T>& target, Index first_row) {
  // A zero is scaled as in a dense matrix, once for all rows.
  static constexpr std::array<std::byte, kSlabCols> kZeros{};
  for (Index col = cols.begin; col < cols.end; col += kSlabCols) {
    const Index count = std::min(kSlabCols, cols.end - col);
    const SlabScaling<T> scale(scaling, col, count);
    const PanelView<T> out{target.at(first_row, col - cols.begin), target.panel_stride()};
    scale.template apply<std::uint8_t>([&](const auto& convert) {
      convert_row_major<std::uint8_t>(Slab<T>{kZeros.data(), 0, 0, 1, {{0, 1}}, count, out},
                                      convert);
    });
    for (Index j = 0; j < count; j += kPanelWidth<T>) {
      for (Index i = 1; i < rows.size(); ++i)
        std::copy_n(out.at(0, j), kPanelWidth<T>, out.at(i, j));
    }
    scale.template apply<double>([&](const auto& convert) {
      for (Index i = 0; i < rows.size(); ++i) {
        const std::int64_t* starts = matrix.row_starts + (rows[i] - row_offset);
        const std::int32_t* end = matrix.columns + starts[1];
        for (const auto* column = std::lower_bound(matrix.columns + starts[0], end, col);
             column != end && *column < col + count; ++column) {
          const Index j = *column - col;
          *out.at(i, j) = convert(matrix.values[column - matrix.columns], j);
        }
      }
    });
  }
}

}  // namespace

template <class T>
void gather(const Table& table, RowSelection rows, Range cols, PanelMatrix<T>& target,
            Index first_row) {
  Index part_begin = 0;
  for (const auto& any_part : table.parts) {
    std::visit(
        [&](const auto& part) {
          const auto inside = [&](Index i) {
            return rows[i] >= part_begin && rows[i] < part_begin + part.rows;
          };
          for (Index begin = 0; begin < rows.size();) {
            Index end = table.parts.size() == 1 ? rows.size() : begin;
            while (end < rows.size() && inside(end)) ++end;
            if (end > begin) {
              read_part(part, part_begin, rows.slice({begin, end}), cols, table.scaling, target,
                        first_row + begin);
            }
            begin = end + 1;
          }
          part_begin += part.rows;
        },
        any_part);
  }
}

std::span<const std::byte> memory_of(const Table& table, Range rows) {
  const auto* matrix = std::get_if<DenseView>(table.parts.data());
  if (matrix == nullptr || rows.end > matrix->rows || rows.size() <= 0 || matrix->col_stride <= 0 ||
      matrix->row_stride != matrix->cols * matrix->col_stride) {
    return {};
  }
  return {matrix->data + rows.begin * matrix->row_stride,
          static_cast<std::size_t>(rows.size() * matrix->row_stride)};
}

void prefetch(const Table& table, RowSelection rows) {
  constexpr Index kMostBytes = 16'384;
  const auto* matrix = std::get_if<DenseView>(table.parts.data());
  if (matrix == nullptr || table.parts.size() > 1) return;
  const Index span = (matrix->cols - 1) * matrix->col_stride;
  if (span < 0 || span * rows.size() > kMostBytes) return;
  for (Index i = 0; i < rows.size(); ++i) {
    const std::byte* row = matrix->data + rows[i] * matrix->row_stride;
    for (Index byte = 0; byte < span; byte += kCacheLineBytes) __builtin_prefetch(row + byte, 0, 2);
    __builtin_prefetch(row + span, 0, 2);
  }
}

template <class T>
void gather(const DenseView& matrix, Range rows, Range cols, PanelMatrix<T>& target,
            Index first_row) {
  if (!kMaskedLoads || has_plain_rows<T>(matrix) || !has_plain_rows<T>(matrix.transposed())) {
    return read_part(matrix, 0, {rows}, cols, {}, target, first_row);
  }
  for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
    const Strip<const T> columns = plain_rows<T>(matrix.transposed(), col, rows.begin);
    for (Index i = 0; i < rows.size(); i += kLanes<T>) {
      transpose_part(columns.data + i, columns.stride, std::min(kLanes<T>, cols.end - col),
                     std::min(kLanes<T>, rows.size() - i),
                     target.at(first_row + i, col - cols.begin), kPanelWidth<T>);
    }
  }
}

template void gather(const Table&, RowSelection, Range, PanelMatrix<float>&, Index);
template void gather(const Table&, RowSelection, Range, PanelMatrix<double>&, Index);
template void gather(const DenseView&, Range, Range, PanelMatrix<float>&, Index);
template void gather(const DenseView&, Range, Range, PanelMatrix<double>&, Index);

}  // namespace eigencoder
