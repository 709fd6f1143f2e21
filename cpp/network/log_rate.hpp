#pragma once

namespace eigencoder {

// The largest size of a rate's logarithm. The square of such a rate still fits float32.
inline constexpr double kLargestLogRate = 30;

}  // namespace eigencoder
