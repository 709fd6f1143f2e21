#include "kernels/spans.hpp"
#include "kernels/transfer.hpp"

namespace eigencoder {
namespace {

template <class Target, class T, class Convert>
void write_slab(const PanelView<const T> from, Index rows, Index cols, Strip<Target> to,
                const Convert convert) {
  if (cols < 4) {
    for (Index col = 0; col < cols; ++col) {
      for (Index i = 0; i < rows; ++i)
        to.data[i * to.stride + col] = convert(*from.at(i, col), col);
    }
    return;
  }
  for (Index i = 0; i < rows; ++i, to.data += to.stride) {
    for_each_span<T>(cols, [&](Index col, auto count) {
      const T* values = from.at(i, col);
#pragma omp simd
      for (Index j = 0; j < count(); ++j) to.data[col + j] = convert(values[j], col + j);
    });
  }
}

template <class Target, class T>
void write_rows(const PanelMatrix<T>& source, const Output& output, Range rows, Scaling undo) {
  using Wider = std::common_type_t<T, Target>;
  for (Index col = 0; col < output.cols; col += kSlabCols) {
    const Index cols = std::min(kSlabCols, output.cols - col);
    const auto run = [&](const auto& convert) {
      write_slab<Target, T>(
          {source.at(0, col), source.panel_stride()}, rows.size(), cols,
          {static_cast<Target*>(output.data) + rows.begin * output.cols + col, output.cols},
          convert);
    };
    if (undo.shift == nullptr) {
      run([](T x, Index /*j*/) { return static_cast<Target>(x); });
      continue;
    }
    std::array<Wider, kSlabCols> shift;
    std::array<Wider, kSlabCols> factor;
    for (Index j = 0; j < cols; ++j) {
      shift[j] = static_cast<Wider>(undo.shift[col + j]);
      factor[j] = undo.factor != nullptr ? static_cast<Wider>(undo.factor[col + j]) : 1;
    }
    run([&](Wider x, Index j) { return static_cast<Target>(x * factor[j] + shift[j]); });
  }
}

}  // namespace

template <class T>
void unpack(const PanelMatrix<T>& source, const Output& output, Range rows, Scaling undo) {
  with_float_type(output.dtype, [&]<class Target>(Target /*type*/) {
    write_rows<Target>(source, output, rows, undo);
  });
}

template void unpack(const PanelMatrix<float>&, const Output&, Range, Scaling);
template void unpack(const PanelMatrix<double>&, const Output&, Range, Scaling);

}  // namespace eigencoder
