#include "linear/sparse.hpp"

#include "kernels/right_factor.hpp"
#include "kernels/sparse_product.hpp"

namespace eigencoder {

void sparse_product(const SparseView& matrix, const DenseView& vectors, const Output& output,
                    Resources resources) {
  constexpr Index kStep = 64;
  const Index work = 8 * matrix.entries() * vectors.cols;
  Team team(resources_for(work, resources));
  RightFactor<double> right(vectors);
  right.prepare(matrix.entries() / matrix.cols > kMostUsesInPlace, team);
  std::vector<PanelMatrix<double>> blocks(team.size());
  team.run(ceil_div(matrix.rows, kStep), work, [&](Index task, int thread) {
    PanelMatrix<double>& block = blocks[thread];
    if (block.rows() == 0) block = PanelMatrix<double>(kStep, vectors.cols, Contents::unset);
    const Range rows = nth_block(task, kStep, matrix.rows);
    const SparseRows<double> left{matrix.values, matrix.columns, matrix.row_starts + rows.begin,
                                  rows.size()};
    right.multiply(left, {0, vectors.cols}, block);
    unpack(block, output, rows);
  });
}

}  // namespace eigencoder
