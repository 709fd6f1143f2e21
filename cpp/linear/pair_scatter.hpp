// The scatter matrix of compressed rows, from each pair of entries in a row.
#pragma once

#include "linear/moments.hpp"

namespace eigencoder {

// For each row, in vector multiply-adds. Infinite unless M is one matrix of compressed rows.
double pair_scatter_cost(const Operand& m);

// Writes what scatter() does without a basis, in float64 whatever M's precision.
void pair_scatter(const Operand& m, const Output& product, const Output& sums, Resources resources);

}  // namespace eigencoder
