#include "linear/sparse.hpp"

#include "kernels/transfer.hpp"

namespace eigencoder {
namespace {

constexpr Index kWidest = 8;

// Some columns of the right factor, as rows of `Width` numbers that straddle no cache line.
template <Index Width>
Scratch<double> packed_columns(const DenseView& vectors, Range cols) {
  Scratch<double> packed(vectors.rows * Width);
  const auto fill = [&](const auto& entry) {
    for (Index row = 0; row < vectors.rows; ++row) {
      double* line = packed.data() + row * Width;
      for (Index j = 0; j < Width; ++j) line[j] = j < cols.size() ? entry(row, j) : 0;
    }
  };
  if (has_plain_rows<double>(vectors)) {
    const Strip<const double> plain = plain_rows<double>(vectors, 0, cols.begin);
    fill([=](Index row, Index j) { return plain.data[row * plain.stride + j]; });
  } else {
    PanelMatrix<double> converted(vectors.rows, cols.size());
    gather(vectors, {0, vectors.rows}, cols, converted);
    fill([&](Index row, Index j) { return *converted.at(row, j); });
  }
  return packed;
}

// An iteration's blocks are narrower than a panel, and the time goes to loading their rows.
template <Index Width = kWidest>
void multiply_columns(const SparseView matrix, const DenseView& vectors, Range cols,
                      const Output& output, Index work, Team& team) {
  if constexpr (Width > 1) {
    if (cols.size() <= Width / 2) {
      return multiply_columns<Width / 2>(matrix, vectors, cols, output, work, team);
    }
  }
  using Line = Eigen::Array<double, Width, 1>;
  constexpr Index kTaskEntries = 4096;
  const Scratch<double> packed = packed_columns<Width>(vectors, cols);
  const auto term = [matrix, lines = packed.data()](Index entry) -> Line {
    return Eigen::Map<const Line>(lines + matrix.columns[entry] * Width) * matrix.values[entry];
  };
  const Index tasks = std::min(matrix.rows, ceil_div(matrix.entries() + matrix.rows, kTaskEntries));
  team.run(tasks, work, [&](Index task, int /*thread*/) {
    const Range rows = nth_share(task, tasks, matrix.rows);
    for (Index row = rows.begin; row < rows.end; ++row) {
      Line sum = Line::Zero();
      const Index end = matrix.row_starts[row + 1];
      Index entry = matrix.row_starts[row];
      // In pairs, since each addition to the sum waits for the one before.
      for (; entry + 1 < end; entry += 2) sum += term(entry) + term(entry + 1);
      if (entry < end) sum += term(entry);
      double* out = static_cast<double*>(output.data) + row * output.cols + cols.begin;
      if (cols.size() == Width) {
        Eigen::Map<Line>{out} = sum;
      } else {
        std::copy_n(Line(sum).data(), cols.size(), out);
      }
    }
  });
}

}  // namespace

void sparse_product(const SparseView& matrix, const DenseView& vectors, const Output& output,
                    Resources resources) {
  const Index work = matrix.entries() * (24 + 6 * vectors.cols);
  Team team(resources_for(work, resources));
  for (Index part = 0; part * kWidest < vectors.cols; ++part) {
    multiply_columns(matrix, vectors, nth_block(part, kWidest, vectors.cols), output, work, team);
  }
}

}  // namespace eigencoder
