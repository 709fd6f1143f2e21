#include "linear/decompositions.hpp"

#include <Eigen/Cholesky>
#include <Eigen/Eigenvalues>
#include <Eigen/QR>

#include "linear/maps.hpp"

namespace eigencoder {

bool all_eigenpairs(const DenseView& matrix, double* values, const Output& vectors) {
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(map_of<double>(matrix));
  if (solver.info() != Eigen::Success) return false;
  Eigen::Map<Eigen::VectorXd>(values, matrix.rows) = solver.eigenvalues();
  map_of(vectors) = solver.eigenvectors().transpose();
  return true;
}

void qr(const DenseView& matrix, const Output& q, const Output& r) {
  const Eigen::HouseholderQR<Eigen::MatrixXd> factors(map_of<double>(matrix));
  map_of(r) = factors.matrixQR().topRows(r.rows).triangularView<Eigen::Upper>();
  if (q.data == nullptr) return;
  Eigen::MatrixXd columns = Eigen::MatrixXd::Identity(q.rows, q.cols);
  columns.applyOnTheLeft(factors.householderQ());
  map_of(q) = columns;
}

bool cholesky(const DenseView& matrix, const Output& factor) {
  const Eigen::LLT<Eigen::MatrixXd> factors(map_of<double>(matrix));
  if (factors.info() != Eigen::Success) return false;
  map_of(factor) = factors.matrixU();
  return true;
}

}  // namespace eigencoder
