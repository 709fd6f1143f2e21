#include "linear/sparse.hpp"

#include "kernels/transfer.hpp"

namespace eigencoder {

void sparse_product(const SparseView& matrix, const DenseView& vectors, const Output& output,
                    Resources resources) {
  constexpr Index kWidth = kPanelWidth<double>;
  constexpr Index kStep = 64;
  const PanelMatrix<double> right = pack<double>(vectors);
  const Index work = 8 * matrix.row_starts[matrix.rows] * vectors.cols;
  Team team(resources_for(work, resources));
  std::vector<PanelMatrix<double>> blocks(team.size());
  team.run(ceil_div(matrix.rows, kStep), work, [&](Index task, int thread) {
    PanelMatrix<double>& block = blocks[thread];
    if (block.rows() == 0) block = PanelMatrix<double>(kStep, vectors.cols);
    const Range rows = nth_block(task, kStep, matrix.rows);
    for (Index col = 0; col < vectors.cols; col += kWidth) {
      const double* panel = right.at(0, col);
      for (Index row = rows.begin; row < rows.end; ++row) {
        std::array<Vec<double>, kTileVectors> sums;
        sums.fill(0.0);
        for (Index entry = matrix.row_starts[row]; entry < matrix.row_starts[row + 1]; ++entry) {
          const double* line = panel + matrix.columns[entry] * kWidth;
          for (Index v = 0; v < kTileVectors; ++v) {
            sums[v] =
                fma(Vec<double>::load(line + v * kLanes<double>), matrix.values[entry], sums[v]);
          }
        }
        for (Index v = 0; v < kTileVectors; ++v) {
          block.store(row - rows.begin, col + v * kLanes<double>, sums[v]);
        }
      }
    }
    unpack(block, output, rows);
  });
}

}  // namespace eigencoder
