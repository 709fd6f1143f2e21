#pragma once

#include "linear/maps.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

struct Tridiagonal {
  Eigen::VectorXd diagonal;
  Eigen::VectorXd coupling;  // entry i joins rows i - 1 and i; entry 0 is zero
};

// No eigenvalue is larger in size.
double norm_bound(const Tridiagonal& matrix);

// The number of eigenvalues above x.
Index count_above(const Tridiagonal& matrix, double x);

// The vectors.rows() largest eigenpairs, by bisection and inverse iteration. Returns false if a
// pair fails its residual test.
bool largest_eigenpairs(const Tridiagonal& matrix, double* values,
                        Eigen::Ref<RowMatrix<double>> vectors, Team& team);

}  // namespace eigencoder
