#pragma once

#include "kernels/panels.hpp"
#include "linear/tridiagonal.hpp"

namespace eigencoder {

// All eigenpairs, in no order, with the vectors as the rows of a matrix that starts as zeros.
// Returns false if they have not converged.
bool all_eigenpairs(const Tridiagonal& matrix, double* values, PanelMatrix<double>& vectors,
                    Team& team);

}  // namespace eigencoder
