// Runs on every CPU, to choose the core module.
#include "runtime/cpu.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

PYBIND11_MODULE(_cpu, module) {
  module.def("instruction_sets", &eigencoder::supported_instruction_sets);
}
