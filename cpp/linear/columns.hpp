#pragma once

#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// The rows of the result of column_sums.
enum ColumnSum : std::uint8_t { kWeight, kSum, kSquares, kLowest, kHighest, kGaps, kColumnSums };

// Weighted sums of each column's values less `origin`, and their range. NaN is counted as a gap and
// otherwise skipped; rows of weight zero are outside the range.
void column_sums(const Table& table, const double* weights, const double* origin, double* result,
                 Resources resources);

}  // namespace eigencoder
