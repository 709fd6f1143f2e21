// The largest eigenpairs of a dense matrix, through a reduction to tridiagonal form.
#include "linear/reduction.hpp"

#include <memory>

#include "linear/decompositions.hpp"
#include "linear/divide.hpp"

namespace eigencoder {
namespace {

// Whether pairs of the reduced rows alone are the largest of the whole matrix, to rounding.
// Each must end before the link to the remaining block. And that block, whose eigenvalues are below
// `ceiling`, must lift no other one past them: its Schur complement at x adds at most
// link^2 / (x - ceiling) to the first diagonal entry.
bool are_largest(Tridiagonal reduced, double link, double ceiling, double epsilon,
                 const Eigen::Ref<const Eigen::ArrayXd>& values,
                 const Eigen::Ref<const Eigen::ArrayXd>& first_entries) {
  if (!((link * first_entries).abs() <= epsilon * values.abs()).all()) return false;
  const double just_below = values[0] - 16 * epsilon * norm_bound(reduced);
  if (just_below <= ceiling) return false;
  reduced.diagonal[0] += link * link / (just_below - ceiling);
  return count_above(reduced, just_below) == values.size();
}

// The reduction is Lanczos's process, so the largest pairs of a decaying spectrum settle in the
// first rows that it reaches. It stops once that is proven. Returns false, with all rows reduced,
// if that does not happen while stopping would repay the test.
template <class T>
bool stops_early(Reduction<T>& reduction, double* values, const Output& vectors, Team& team) {
  const Index count = vectors.rows;
  const Index size = vectors.cols;
  const auto repays = [&](Index done) {
    const Index rest = size - done;
    return rest * rest * rest > 3000 * (count + 6) * done;
  };
  for (Index done = count + count / 2 + 12; repays(done); done += 2 + done / 16) {
    reduction.reduce_until(size - done, team);
    Tridiagonal reduced = reduction.reduced();
    const double link = std::exchange(reduced.coupling[0], 0);
    const double ceiling = reduction.ceiling_of_remaining();
    if (count_above(reduced, ceiling) < count) continue;
    auto rows = map_of(vectors);
    if (largest_eigenpairs(reduced, values, rows.rightCols(done), team) &&
        are_largest(reduced, link, ceiling, std::numeric_limits<T>::epsilon(),
                    Eigen::Map<Eigen::ArrayXd>(values, count), rows.col(size - done).array())) {
      rows.leftCols(size - done).setZero();
      return true;
    }
    done += done / 8;
  }
  reduction.reduce_until(0, team);
  return false;
}

template <class T>
bool few_pairs(Reduction<T>& reduction, double* values, const Output& vectors, Team& team) {
  return stops_early(reduction, values, vectors, team) ||
         largest_eigenpairs(reduction.reduced(), values, map_of(vectors), team);
}

template <class T>
bool many_pairs(Reduction<T>& reduction, double* values, const Output& vectors, Team& team) {
  reduction.reduce_until(0, team);
  DividedSpectrum spectrum;
  if (!spectrum.solve(reduction.reduced(), team)) return false;
  std::ranges::copy(std::span(spectrum.values()).last(vectors.rows), values);
  spectrum.largest_vectors(map_of(vectors), team);
  return true;
}

Resources resources_for(const DenseView& matrix, Resources granted) {
  return resources_for(matrix.rows * matrix.rows * matrix.rows, granted);
}

}  // namespace

bool largest_eigenpairs(const DenseView& matrix, double* values, const Output& vectors,
                        Resources resources) {
  const bool bulk = is_bulk(vectors.rows, vectors.cols);
  return with_float_type(bulk ? Dtype::f64 : matrix.dtype, [&]<class T>(T /*type*/) {
    Team team(resources_for(matrix, resources));
    Reduction<T> reduction(matrix, team);
    if (!reduction.is_finite()) return false;
    if (!(bulk ? many_pairs<T> : few_pairs<T>)(reduction, values, vectors, team)) return false;
    reduction.transform_back(vectors, team);
    Eigen::Map<Eigen::VectorXd>(values, vectors.rows) *= reduction.unit();
    return true;
  });
}

LargestVectors all_eigenpairs(const DenseView& matrix, double* values, Resources resources) {
  Team team(resources_for(matrix, resources));
  const auto reduction = std::make_shared<Reduction<double>>(matrix, team);
  if (!reduction->is_finite()) return {};
  reduction->reduce_until(0, team);
  const auto spectrum = std::make_shared<DividedSpectrum>();
  if (!spectrum->solve(reduction->reduced(), team)) return {};
  std::ranges::transform(spectrum->values(), values,
                         [&](double value) { return value * reduction->unit(); });
  return [reduction, spectrum](const Output& vectors, Resources granted) {
    Team crew(resources_for(vectors.rows * vectors.cols * vectors.cols, granted));
    spectrum->largest_vectors(map_of(vectors), crew);
    reduction->transform_back(vectors, crew);
  };
}

}  // namespace eigencoder
