// Dense decompositions. Symmetric matrices are read from their lower triangle; eigenvalues are
// ascending, and eigenvectors are the rows of their output. All outputs are float64.
#pragma once

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// The whole spectrum of a small matrix. Returns false if it does not converge.
bool all_eigenpairs(const DenseView& matrix, double* values, const Output& vectors);

// The vectors.rows largest eigenpairs, computed in the matrix's own precision. Returns false if a
// pair fails its residual test.
bool largest_eigenpairs(const DenseView& matrix, double* values, const Output& vectors,
                        Resources resources);

// The thin Householder QR decomposition. An output without data is skipped.
void qr(const DenseView& matrix, const Output& q, const Output& r, Resources resources);

// Writes the upper Cholesky factor. Returns false if the matrix is not positive definite.
bool cholesky(const DenseView& matrix, const Output& factor, Resources resources);

}  // namespace eigencoder
