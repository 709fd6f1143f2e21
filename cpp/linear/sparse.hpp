#pragma once

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// matrix * vectors, in float64.
void sparse_product(const SparseView& matrix, const DenseView& vectors, const Output& output,
                    Resources resources);

}  // namespace eigencoder
