// The scatter matrix of data with many zeros, in any storage, by products that skip them.
#pragma once

#include "linear/moments.hpp"

namespace eigencoder {

// M's columns from the fullest to the emptiest, judged by a sample of rows. None unless skipping
// zeros beats dense products that run at `dense_rate` times the usual speed.
std::vector<Index> order_for_skipping(const Operand& m, double dense_rate);

// Writes what scatter() does without a basis. Any order gives the right result.
void sparse_scatter(const Operand& m, const std::vector<Index>& order, const Output& product,
                    const Output& sums, Resources resources);

}  // namespace eigencoder
