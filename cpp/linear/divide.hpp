#pragma once

#include <memory>
#include <vector>

#include "linear/tridiagonal.hpp"

namespace eigencoder {

// All eigenvalues of a tridiagonal matrix. The last step to the vectors, which is the dearest, is
// taken only for those that are asked for.
class DividedSpectrum {
 public:
  DividedSpectrum();
  ~DividedSpectrum();

  // Returns false if the values have not converged.
  bool solve(const Tridiagonal& matrix, Team& team);

  // Ascending.
  [[nodiscard]] const std::vector<double>& values() const { return values_; }

  // Those of the last rows.rows() values.
  void largest_vectors(Eigen::Map<RowMatrix<double>> rows, Team& team) const;

 private:
  class Piece;

  std::vector<Piece> pieces_;
  std::vector<double> values_;
  std::vector<Index> ranks_;  // where each of the pieces' pairs stands among the values
};

}  // namespace eigencoder
