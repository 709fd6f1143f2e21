// One-pass sums over the rows of a table, in blocks, with no copy of the data.
#pragma once

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// The matrix M whose rows are the table's scaled rows, each times the root of its weight; or the
// transpose of that.
struct Operand {
  Table table;
  const double* weights = nullptr;
  bool transposed = false;
  // Products are taken in this type a block at a time, and the blocks are added in float64.
  Dtype precision = Dtype::f64;

  [[nodiscard]] Index rows() const { return transposed ? table.cols : table.rows; }
  [[nodiscard]] Index cols() const { return transposed ? table.rows : table.cols; }
};

// With Y = M * basis, or Y = M if the basis has no rows: writes Y^T Y, and unless M is transposed
// the weighted sum of Y's rows.
void scatter(const Operand& m, const DenseView& basis, const Output& product, const Output& sums,
             Resources resources);

// M^T (M * vectors)
void normal_product(const Operand& m, const DenseView& vectors, const Output& output,
                    Resources resources);

// M^T * other
void transposed_product(const Operand& m, const DenseView& other, const Output& output,
                        Resources resources);

// M * vectors
void product(const Operand& m, const DenseView& vectors, const Output& output, Resources resources);

}  // namespace eigencoder
