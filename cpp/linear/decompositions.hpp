// Dense decompositions. Symmetric matrices are read from their lower triangle; eigenvalues are
// ascending, and eigenvectors are the rows of their output. All outputs are float64.
#pragma once

#include <functional>

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// More than a third of a spectrum, or any of a small one, is taken from the whole, in float64.
constexpr bool is_bulk(Index count, Index size) { return count > size / 3 || size <= 32; }

// Writes the vectors of the output.rows largest eigenvalues.
using LargestVectors = std::function<void(const Output&, Resources)>;

// All eigenvalues now, and their vectors on demand. The function is empty if they do not converge.
LargestVectors all_eigenpairs(const DenseView& matrix, double* values, Resources resources);

// The vectors.rows largest eigenpairs. A few of a large matrix are computed in its own precision,
// and others in float64. Returns false if they do not converge.
bool largest_eigenpairs(const DenseView& matrix, double* values, const Output& vectors,
                        Resources resources);

// The thin Householder QR decomposition. An output without data is skipped.
void qr(const DenseView& matrix, const Output& q, const Output& r, Resources resources);

// Writes the upper Cholesky factor. Returns false if the matrix is not positive definite.
bool cholesky(const DenseView& matrix, const Output& factor, Resources resources);

}  // namespace eigencoder
