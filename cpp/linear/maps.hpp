// Eigen's views of ours.
#pragma once

#include <Eigen/Core>

#include "kernels/views.hpp"

namespace eigencoder {

template <class T>
using RowMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The view must be aligned, contiguous and row-major.
template <class T>
Eigen::Map<const RowMatrix<T>> map_of(const DenseView& view) {
  return {reinterpret_cast<const T*>(view.data), view.rows, view.cols};
}

inline Eigen::Map<RowMatrix<double>> map_of(const Output& output) {
  return {static_cast<double*>(output.data), output.rows, output.cols};
}

}  // namespace eigencoder
