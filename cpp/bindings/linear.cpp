#include "bindings/convert.hpp"
#include "linear/columns.hpp"
#include "linear/decompositions.hpp"
#include "linear/gaussians.hpp"
#include "linear/moments.hpp"
#include "linear/sparse.hpp"
#include "linear/symmetry.hpp"

namespace eigencoder::bindings {
namespace {

Operand operand_view(py::handle operand) {
  const auto [parts, scaling, weights, transposed, single] = fields_of<5>(operand);
  const Table table = table_view(parts, scaling);
  return {table, optional_vector(weights, table.rows), transposed.cast<bool>(),
          float_type(single.cast<bool>())};
}

DenseView right_factor(py::handle array, Index rows) {
  const DenseView view = dense_view(array);
  require(view.rows == rows, "the factors' shapes do not match");
  return view;
}

DenseView float64_matrix(py::handle array) {
  const DenseView view = contiguous_view(array);
  require(view.dtype == Dtype::f64, "expected a float64 matrix");
  return view;
}

DenseView square(const DenseView& view) {
  require(view.rows == view.cols, "expected a square matrix");
  return view;
}

py::array sum_columns(const py::tuple& operand, py::handle origin, int threads) {
  const Operand m = operand_view(operand);
  const double* centre = optional_vector(origin, m.table.cols);
  require(centre != nullptr, "expected an origin");
  const Result result(kColumnSums, m.table.cols);
  compute(threads, [&](Resources resources) {
    column_sums(m.table, m.weights, centre, static_cast<double*>(result.output.data), resources);
  });
  return result.array;
}

py::tuple scatter_of(const py::tuple& operand, py::handle basis_array, int threads) {
  const Operand m = operand_view(operand);
  const DenseView basis = basis_array.is_none() ? DenseView{} : right_factor(basis_array, m.cols());
  const Index size = basis_array.is_none() ? m.cols() : basis.cols;
  const Result product(size, size);
  const Result sums(1, size);
  compute(threads,
          [&](Resources resources) { scatter(m, basis, product.output, sums.output, resources); });
  return py::make_tuple(product.array, sums.array);
}

enum class Side : bool { rows, cols };

// Binds a product of M whose right factor and result have as many rows as the given sides of M.
template <auto Product, Side Right, Side Left>
py::array product_of(const py::tuple& operand, py::handle array, int threads) {
  const Operand m = operand_view(operand);
  const DenseView right = right_factor(array, Right == Side::rows ? m.rows() : m.cols());
  const Result result(Left == Side::rows ? m.rows() : m.cols(), right.cols);
  compute(threads, [&](Resources resources) { Product(m, right, result.output, resources); });
  return result.array;
}

py::array sparse_product_of(py::handle csr, py::handle array, int threads) {
  const SparseView matrix = sparse_view(csr);
  const DenseView right = right_factor(array, matrix.cols);
  const Result result(matrix.rows, right.cols);
  compute(threads,
          [&](Resources resources) { sparse_product(matrix, right, result.output, resources); });
  return result.array;
}

py::tuple symmetry(py::handle array, int threads) {
  const DenseView matrix = square(dense_view(array));
  require(matrix.dtype == Dtype::f32 || matrix.dtype == Dtype::f64,
          "expected a floating-point matrix");
  const Symmetry found =
      compute(threads, [&](Resources resources) { return symmetry_of(matrix, resources); });
  return py::make_tuple(std::sqrt(found.squares), found.gap, found.least_diagonal);
}

Result eigenvectors(Index count, Index size) {
  require(count >= 1 && count <= size, "the number of eigenpairs is out of range");
  return {count, size};
}

py::object all_eigenpairs_of(py::handle array, int threads) {
  const DenseView matrix = square(contiguous_view(array));
  py::array_t<double> values(matrix.rows);
  double* data = values.mutable_data();
  LargestVectors write = compute(
      threads, [&](Resources resources) { return all_eigenpairs(matrix, data, resources); });
  if (!write) return py::none();
  auto vectors_of = [write = std::move(write), size = matrix.rows, threads](Index count) {
    const Result vectors = eigenvectors(count, size);
    compute(threads, [&](Resources resources) { write(vectors.output, resources); });
    return vectors.array;
  };
  return py::make_tuple(values, py::cpp_function(std::move(vectors_of)));
}

py::object largest_eigenpairs_of(py::handle array, Index count, int threads) {
  const DenseView matrix = square(contiguous_view(array));
  const Result vectors = eigenvectors(count, matrix.rows);
  py::array_t<double> values(count);
  double* data = values.mutable_data();
  const bool converged = compute(threads, [&](Resources resources) {
    return largest_eigenpairs(matrix, data, vectors.output, resources);
  });
  return converged ? py::object(py::make_tuple(values, vectors.array)) : py::none();
}

py::array qr_of(py::handle array, bool orthonormal_factor) {
  const DenseView matrix = float64_matrix(array);
  const Index rank = std::min(matrix.rows, matrix.cols);
  const Result q(orthonormal_factor ? matrix.rows : 0, rank);
  const Result r(rank, matrix.cols);
  compute(1, [&](Resources resources) {
    qr(matrix, orthonormal_factor ? q.output : Output{}, r.output, resources);
  });
  return orthonormal_factor ? q.array : r.array;
}

py::object cholesky_of(py::handle array) {
  const DenseView matrix = square(float64_matrix(array));
  const Result factor(matrix.rows, matrix.rows);
  const bool definite =
      compute(1, [&](Resources resources) { return cholesky(matrix, factor.output, resources); });
  return definite ? py::object(factor.array) : py::none();
}

py::tuple gaussians_of(py::handle triangles, py::handle vectors, bool inverted, int threads) {
  const DenseView precisions = float64_matrix(triangles);
  const DenseView pulls = float64_matrix(vectors);
  require(precisions.rows == pulls.rows && 2 * precisions.cols == pulls.cols * (pulls.cols + 1),
          "expected a triangle for each vector");
  const Result means(pulls.rows, pulls.cols);
  const Result covariances(inverted ? pulls.rows : 0, precisions.cols);
  const Result log_determinants(pulls.rows, 1);
  compute(threads, [&](Resources resources) {
    gaussians(precisions, pulls, means.output, inverted ? covariances.output : Output{},
              log_determinants.output, resources);
  });
  return py::make_tuple(means.array, covariances.array, log_determinants.array);
}

}  // namespace

void bind_linear(py::module_& module) {
  module.def("column_sums", &sum_columns);
  module.def("scatter", &scatter_of);
  module.def("product", &product_of<product, Side::cols, Side::rows>);
  module.def("transposed_product", &product_of<transposed_product, Side::rows, Side::cols>);
  module.def("normal_product", &product_of<normal_product, Side::cols, Side::cols>);
  module.def("is_canonical", &is_canonical);
  module.def("sparse_product", &sparse_product_of);
  module.def("symmetry", &symmetry);
  module.def("is_bulk", &is_bulk);
  module.def("all_eigenpairs", &all_eigenpairs_of);
  module.def("largest_eigenpairs", &largest_eigenpairs_of);
  module.def("qr", &qr_of);
  module.def("cholesky", &cholesky_of);
  module.def("gaussians", &gaussians_of);
}

}  // namespace eigencoder::bindings
