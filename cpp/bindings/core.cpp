// Compiled once per instruction set, under the name EIGENCODER_MODULE.
#include "bindings/convert.hpp"
#include "kernels/machine.hpp"

PYBIND11_MODULE(EIGENCODER_MODULE, module) {
  using namespace eigencoder;
  module.def("eigen_version", &eigen_version);
  module.def("peak_flops",
             [](int threads) { return bindings::compute(threads, measure_peak_flops); });
  bindings::bind_network(module);
  bindings::bind_linear(module);
}
