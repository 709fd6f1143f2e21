// The scatter matrix of data with many zeros, in any storage, by products that skip them.
#pragma once

#include "linear/moments.hpp"

namespace eigencoder {

// M's columns from the fullest to the emptiest, judged by a sample of rows. None if a row would
// cost more than `budget` vector multiply-adds.
std::vector<Index> order_for_strips(const Operand& m, double budget);

// Writes what scatter() does without a basis. Any order gives the right result.
void strip_scatter(const Operand& m, const std::vector<Index>& order, const Output& product,
                   const Output& sums, Resources resources);

}  // namespace eigencoder
