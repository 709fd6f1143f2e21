// Many small symmetric positive definite systems at once.
#pragma once

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// Each row of `precisions` holds a matrix's lower triangle, row by row, and so does each row of
// `covariances`, which is skipped if it has no data. All are contiguous and float64.
// mean = covariance * pull, and the log-determinant is the precision's.
void gaussians(const DenseView& precisions, const DenseView& pulls, const Output& means,
               const Output& covariances, const Output& log_determinants, Resources resources);

}  // namespace eigencoder
