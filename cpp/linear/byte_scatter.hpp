// The exact scatter matrix of 8-bit data, by integer products.
#pragma once

#include "linear/moments.hpp"

namespace eigencoder {

// Whether M is one dense matrix of 8-bit integers, less whole numbers.
bool is_shifted_bytes(const Operand& m);

// About how many times faster its products are than float32's.
double byte_product_rate();

// Writes what scatter() does, for the table of such an M.
void byte_scatter(const Table& table, const Output& product, const Output& sums,
                  Resources resources);

}  // namespace eigencoder
