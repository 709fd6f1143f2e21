// Facts about this build of the core and the machine under it.
#pragma once

#include <string>

#include "runtime/team.hpp"

namespace eigencoder {

std::string eigen_version();

// float32 operations per second when every thread does nothing but multiply-adds in registers.
double measure_peak_flops(Resources resources);

}  // namespace eigencoder
