// Checks Python's arrays and turns them into views. A view borrows from the call's arguments.
#pragma once

#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <array>
#include <span>
#include <string>

#include "bindings/gil.hpp"
#include "kernels/views.hpp"
#include "runtime/team.hpp"

namespace eigencoder::bindings {

namespace py = pybind11;

inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

// A matrix of any supported type and strides. A vector is one row.
DenseView dense_view(py::handle array);

// An aligned, contiguous, non-empty float32 or float64 matrix.
DenseView contiguous_view(py::handle array);

// (values, columns, row starts, number of columns)
SparseView sparse_view(py::handle csr);

// Whether a matrix in that form has ascending, distinct columns within its bounds in every row.
// The values may have any type, and the indices 32 or 64 bits.
bool is_canonical(py::handle csr);

// `parts` is one matrix, or a list of dense and sparse ones.
Table table_view(py::handle parts, py::handle scaling);

// (shift, factor, limits), where the limits are two rows: the lowest values, then the highest.
Scaling scaling_view(py::handle scaling, Index cols);

template <std::size_t Count>
std::array<py::handle, Count> fields_of(py::handle tuple) {
  require(py::isinstance<py::tuple>(tuple) && PyTuple_GET_SIZE(tuple.ptr()) == Count,
          "expected a tuple of another length");
  std::array<py::handle, Count> fields;
  for (std::size_t i = 0; i < Count; ++i) fields[i] = PyTuple_GET_ITEM(tuple.ptr(), i);
  return fields;
}

template <class T>
bool is_vector_of(py::handle object) {
  return py::isinstance<py::array_t<T, py::array::c_style>>(object);
}

// The entries of a contiguous array of any shape.
template <class T>
std::span<const T> vector_view(py::handle object) {
  require(is_vector_of<T>(object), "expected a contiguous vector of another type");
  auto array = py::reinterpret_borrow<py::array>(object);
  if (reinterpret_cast<std::uintptr_t>(array.data()) % sizeof(T) != 0) {
    // Arrays that arrive over a network often are not aligned. The copy lives until the call ends.
    array = array.attr("copy")();
    py::detail::loader_life_support::add_patient(array);
  }
  return {static_cast<const T*>(array.data()), static_cast<std::size_t>(array.size())};
}

// Null for None.
const double* optional_vector(py::handle object, Index size);

inline Dtype float_type(bool single) { return single ? Dtype::f32 : Dtype::f64; }

// A new array, and the view through which the core fills it.
struct Result {
  Result(Index rows, Index cols, Dtype dtype = Dtype::f64);

  py::array array;
  Output output;
};

// Runs action(resources) without the GIL, taking it back now and then to look for Ctrl-C.
template <class Action>
auto compute(int threads, const Action& action) {
  constexpr int kMostThreads = 4096;
  require(threads >= 1 && threads <= kMostThreads, "n_threads must be between 1 and 4096");
  const WithoutGil released;
  return action(Resources{threads, WithoutGil::check_signals});
}

void bind_network(py::module_& module);
void bind_linear(py::module_& module);

}  // namespace eigencoder::bindings
