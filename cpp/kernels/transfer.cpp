#include "kernels/transfer.hpp"

#include <cstring>

namespace eigencoder {
namespace {

template <class Source>
Source read(const std::byte* address) {
  Source value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// Calls span(first, count) for pieces of [0, cols) that lie within one panel. Their sizes are
// constants, so each piece compiles to straight vector code. The last ones may overlap.
template <class T, class Span>
[[gnu::always_inline]] inline void for_each_span(Index cols, const Span& span) {
  constexpr Index kWidth = kPanelWidth<T>;
  const Index whole = cols / kWidth * kWidth;
  for (Index col = 0; col < whole; col += kWidth)
    span(col, std::integral_constant<Index, kWidth>{});
  const auto finish = [&](auto size) {
    for (Index col = whole; col < cols; col += size) span(std::min(col, cols - size), size);
  };
  if (cols - whole >= 8) {
    finish(std::integral_constant<Index, std::min<Index>(8, kWidth)>{});
  } else if (cols - whole >= 4) {
    finish(std::integral_constant<Index, 4>{});
  } else {
    finish(std::integral_constant<Index, 1>{});
  }
}

template <class Source, class T, class Convert>
void convert_rows(const DenseView matrix, Index row_offset, RowSelection rows, Range cols,
                  const Convert convert, const PanelView<T> target, Index first_row) {
  const auto address = [&](Index i) {
    return matrix.data + (rows[i] - row_offset) * matrix.row_stride +
           cols.begin * matrix.col_stride;
  };
  if (matrix.col_stride != sizeof(Source)) {
    // A few columns at a time, so that column-major data is read as a few steady streams.
    constexpr Index kStreams = std::min<Index>(8, kPanelWidth<T>);
    for (Index col = 0; col < cols.size(); col += kStreams) {
      const Index count = std::min(kStreams, cols.size() - col);
      const Index stride = matrix.col_stride;
      for (Index i = 0; i < rows.size(); ++i) {
        const std::byte* source = address(i) + col * stride;
        T* __restrict out = target.at(first_row + i, col);
        for (Index j = 0; j < count; ++j) {
          out[j] = convert(read<Source>(source + j * stride), cols.begin + col + j);
        }
      }
    }
    return;
  }
  const Index ahead = std::max<Index>(1, 2048 / (cols.size() * Index{sizeof(Source)}));
  for (Index i = 0; i < rows.size(); ++i) {
    const std::byte* source = address(i);
    const std::byte* upcoming = i + ahead < rows.size() ? address(i + ahead) : source;
    for_each_span<T>(cols.size(), [&](Index col, auto count) {
      for (Index byte = 0; byte < count * Index{sizeof(Source)}; byte += kCacheLineBytes) {
        __builtin_prefetch(upcoming + col * sizeof(Source) + byte);
      }
      T* out = target.at(first_row + i, col);
#pragma omp simd
      for (Index j = 0; j < count(); ++j) {
        out[j] = convert(read<Source>(source + (col + j) * sizeof(Source)), cols.begin + col + j);
      }
    });
  }
}

// Scaling is done in float64, so a large offset costs no digits and every input type gives the
// same bits.
template <class Source, class T>
void scale_rows(const DenseView& matrix, Index row_offset, RowSelection rows, Range cols,
                Scaling scaling, PanelMatrix<T>& target, Index first_row) {
  const auto run = [&](const auto& convert) {
    convert_rows<Source>(matrix, row_offset, rows, cols, convert, target.view(), first_row);
  };
  const double* shift = scaling.shift;
  const double* factor = scaling.factor;
  if (factor != nullptr) {
    run([=](Source x, Index j) {
      return static_cast<T>((static_cast<double>(x) - shift[j]) * factor[j]);
    });
  } else if (shift != nullptr) {
    run([=](Source x, Index j) { return static_cast<T>(static_cast<double>(x) - shift[j]); });
  } else {
    run([](Source x, Index /*j*/) { return static_cast<T>(x); });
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
  const auto scaled = [scaling](double x, Index j) {
    if (scaling.shift != nullptr) x -= scaling.shift[j];
    return static_cast<T>(scaling.factor != nullptr ? x * scaling.factor[j] : x);
  };
  for (Index col = 0; col < cols.size(); col += kPanelWidth<T>) {
    std::array<T, kPanelWidth<T>> zeros{};
    const Index count = std::min(kPanelWidth<T>, cols.size() - col);
    for (Index j = 0; j < count; ++j) zeros[j] = scaled(0, cols.begin + col + j);
    for (Index i = 0; i < rows.size(); ++i) std::ranges::copy(zeros, target.at(first_row + i, col));
  }
  for (Index i = 0; i < rows.size(); ++i) {
    const std::int64_t* starts = matrix.row_starts + (rows[i] - row_offset);
    const std::int32_t* end = matrix.columns + starts[1];
    for (const auto* column = std::lower_bound(matrix.columns + starts[0], end, cols.begin);
         column != end && *column < cols.end; ++column) {
      *target.at(first_row + i, *column - cols.begin) =
          scaled(matrix.values[column - matrix.columns], *column);
    }
  }
}

template <class Target, class T, class Convert>
void write_rows(const PanelMatrix<T>& source, const Output& output, Range rows,
                const Convert convert) {
  for (Index i = 0; i < rows.size(); ++i) {
    Target* out = static_cast<Target*>(output.data) + (rows.begin + i) * output.cols;
    for_each_span<T>(output.cols, [&](Index col, auto count) {
      const T* values = source.at(i, col);
#pragma omp simd
      for (Index j = 0; j < count(); ++j) {
        out[col + j] = static_cast<Target>(convert(values[j], col + j));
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
  read_part(matrix, 0, {rows}, cols, {}, target, first_row);
}

template <class T>
void unpack(const PanelMatrix<T>& source, const Output& output, Range rows, Scaling undo) {
  with_float_type(output.dtype, [&]<class Target>(Target /*type*/) {
    const auto run = [&](const auto& convert) {
      write_rows<Target>(source, output, rows, convert);
    };
    if (undo.factor != nullptr) {
      run([undo](double x, Index j) { return x * undo.factor[j] + undo.shift[j]; });
    } else if (undo.shift != nullptr) {
      run([undo](double x, Index j) { return x + undo.shift[j]; });
    } else {
      run([](T x, Index /*j*/) { return x; });
    }
  });
}

template void gather(const Table&, RowSelection, Range, PanelMatrix<float>&, Index);
template void gather(const Table&, RowSelection, Range, PanelMatrix<double>&, Index);
template void gather(const DenseView&, Range, Range, PanelMatrix<float>&, Index);
template void gather(const DenseView&, Range, Range, PanelMatrix<double>&, Index);
template void unpack(const PanelMatrix<float>&, const Output&, Range, Scaling);
template void unpack(const PanelMatrix<double>&, const Output&, Range, Scaling);

}  // namespace eigencoder
