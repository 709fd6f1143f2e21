#include "bindings/convert.hpp"

#include <limits>

namespace eigencoder::bindings {
namespace {

Dtype dtype_of(const py::array& array) {
  const py::dtype dtype = array.dtype();
  const auto is = [found = std::pair(dtype.kind(), dtype.itemsize())](char kind, py::ssize_t size) {
    return found == std::pair(kind, size);
  };
  require(dtype.byteorder() != '>', "arrays must be in the machine's byte order");
  if (is('f', 4)) return Dtype::f32;
  if (is('f', 8)) return Dtype::f64;
  if (is('u', 1) || is('b', 1)) return Dtype::u8;
  if (is('i', 1)) return Dtype::i8;
  if (is('u', 2)) return Dtype::u16;
  if (is('i', 2)) return Dtype::i16;
  if (is('i', 4)) return Dtype::i32;
  if (is('i', 8)) return Dtype::i64;
  throw py::type_error("the core cannot read arrays of type " + std::string(py::str(dtype)));
}

template <class Column, class Start>
bool has_ascending_rows(std::span<const Column> columns, std::span<const Start> starts,
                        Index entries, Index width) {
  if (starts.size() < 2 || width <= 0 || width > std::numeric_limits<std::int32_t>::max() ||
      entries != std::ssize(columns) || starts[0] != 0 || !std::ranges::is_sorted(starts) ||
      starts.back() != entries) {
    return false;
  }
  // Columns may fail to rise only where a row starts. Counting needs no branch per entry.
  const auto falls_at = [&](Index i) { return static_cast<Index>(columns[i - 1] >= columns[i]); };
  Index falls = 0;
  for (Index i = 1; i < entries; ++i) falls += falls_at(i);
  for (Index row = 0; row + 1 < std::ssize(starts); ++row) {
    const Index begin = starts[row];
    const Index end = starts[row + 1];
    if (begin == end) continue;
    if (columns[begin] < 0 || columns[end - 1] >= width) return false;
    if (begin > 0) falls -= falls_at(begin);
  }
  return falls == 0;
}

// False for a vector that is not contiguous, or of another type than SciPy's two for indices.
template <class Test>
bool test_indices(py::handle vector, const Test& test) {
  if (is_vector_of<std::int32_t>(vector)) return test(vector_view<std::int32_t>(vector));
  return is_vector_of<std::int64_t>(vector) && test(vector_view<std::int64_t>(vector));
}

// py::array's constructor would allocate the shape and the strides, which shows in a call on one
// row.
py::array new_matrix(Index rows, Index cols, Dtype dtype) {
  const auto& numpy = py::detail::npy_api::get();
  py::dtype type = dtype == Dtype::f32 ? py::dtype::of<float>() : py::dtype::of<double>();
  const std::array<Py_intptr_t, 2> shape{rows, cols};
  PyObject* array = numpy.PyArray_NewFromDescr_(numpy.PyArray_Type_, type.release().ptr(), 2,
                                                shape.data(), nullptr, nullptr, 0, nullptr);
  if (array == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::array>(array);
}

}  // namespace

DenseView dense_view(py::handle object) {
  if (!py::isinstance<py::array>(object)) throw py::type_error("expected a NumPy array");
  const auto array = py::reinterpret_borrow<py::array>(object);
  require((array.ndim() == 1 || array.ndim() == 2) && array.size() > 0,
          "expected a non-empty matrix or vector");
  const auto* data = static_cast<const std::byte*>(array.data());
  if (array.ndim() == 1) return {data, dtype_of(array), 1, array.shape(0), 0, array.strides(0)};
  return {data,           dtype_of(array),  array.shape(0),
          array.shape(1), array.strides(0), array.strides(1)};
}

DenseView contiguous_view(py::handle object) {
  const DenseView view = dense_view(object);
  const auto array = py::reinterpret_borrow<py::array>(object);
  require((view.dtype == Dtype::f32 || view.dtype == Dtype::f64) &&
              (static_cast<unsigned>(array.flags()) & unsigned{py::array::c_style}) != 0 &&
              reinterpret_cast<std::uintptr_t>(view.data) % array.itemsize() == 0,
          "expected an aligned, contiguous floating-point matrix");
  return view;
}

bool is_canonical(py::handle csr) {
  const auto parts = fields_of<4>(csr);
  require(py::isinstance<py::array>(parts[0]), "expected an array of values");
  const Index entries = py::reinterpret_borrow<py::array>(parts[0]).size();
  const auto width = parts[3].cast<Index>();
  return test_indices(parts[1], [&](auto columns) {
    return test_indices(
        parts[2], [&](auto starts) { return has_ascending_rows(columns, starts, entries, width); });
  });
}

SparseView sparse_view(py::handle csr) {
  const auto parts = fields_of<4>(csr);
  const auto values = vector_view<double>(parts[0]);
  const auto columns = vector_view<std::int32_t>(parts[1]);
  const auto starts = vector_view<std::int64_t>(parts[2]);
  const auto width = parts[3].cast<Index>();
  require(has_ascending_rows(columns, starts, std::ssize(values), width),
          "the sparse matrix's indices are unsorted or out of range");
  return {values.data(), columns.data(), starts.data(), std::ssize(starts) - 1, width};
}

const double* optional_vector(py::handle object, Index size) {
  if (object.is_none()) return nullptr;
  const auto vector = vector_view<double>(object);
  require(std::ssize(vector) == size, "a vector's length does not match the matrix");
  return vector.data();
}

Scaling scaling_view(py::handle scaling, Index cols) {
  const auto [shift, factor, limits] = fields_of<3>(scaling);
  require(!factor.is_none() || limits.is_none(), "limits need a factor");
  require(!shift.is_none() || factor.is_none(), "a factor needs a shift");
  const double* lowest = optional_vector(limits, 2 * cols);
  return {optional_vector(shift, cols), optional_vector(factor, cols), lowest,
          lowest != nullptr ? lowest + cols : nullptr};
}

Table table_view(py::handle parts, py::handle scaling) {
  Table table;
  const auto add = [&](const auto& part) {
    require(table.parts.empty() || part.cols == table.cols, "the parts' columns do not match");
    table.parts.emplace_back(part);
    table.rows += part.rows;
    table.cols = part.cols;
  };
  if (py::isinstance<py::list>(parts)) {
    for (const py::handle part : parts) {
      py::isinstance<py::tuple>(part) ? add(sparse_view(part)) : add(dense_view(part));
    }
    require(!table.parts.empty(), "a table needs at least one part");
  } else {
    add(dense_view(parts));
  }
  table.scaling = scaling_view(scaling, table.cols);
  return table;
}

Result::Result(Index rows, Index cols, Dtype dtype)
    : array(new_matrix(rows, cols, dtype)), output{array.mutable_data(), dtype, rows, cols} {}

}  // namespace eigencoder::bindings
