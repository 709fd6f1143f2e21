#include "linear/gaussians.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "kernels/vec.hpp"

namespace eigencoder {
namespace {

// Each lane solves a system of its own, so no system's bits depend on its neighbours.
using Lanes = Vec<double>;
constexpr Index kSystems = kLanes<double>;
// A pivot below this share of its diagonal entry is rounding.
constexpr double kLeastPivot = 1e-15;

constexpr Index triangle(Index size) { return size * (size + 1) / 2; }

// Spare lanes repeat the last row.
void read(const DenseView& matrix, Range rows, Lanes* target) {
  const auto* data = reinterpret_cast<const double*>(matrix.data);
  for (Index entry = 0; entry < matrix.cols; ++entry) {
    std::array<double, kSystems> lanes{};
    for (Index lane = 0; lane < kSystems; ++lane) {
      lanes[lane] = data[std::min(rows.begin + lane, rows.end - 1) * matrix.cols + entry];
    }
    target[entry] = Lanes::load(lanes.data());
  }
}

void write(const Lanes* source, Range rows, const Output& output) {
  auto* data = static_cast<double*>(output.data);
  for (Index entry = 0; entry < output.cols; ++entry) {
    std::array<double, kSystems> lanes{};
    source[entry].store(lanes.data());
    for (Index lane = 0; lane < rows.size(); ++lane) {
      data[(rows.begin + lane) * output.cols + entry] = lanes[lane];
    }
  }
}

Lanes less_products(Lanes total, const Lanes* left, const Lanes* right, Index count) {
  for (Index i = 0; i < count; ++i) total = fma(-left[i], right[i], total);
  return total;
}

// Leaves Cholesky's factor, with its diagonal inverted. Returns the log-determinant.
Lanes factorize(Lanes* matrix, Index size, Team& team, int thread) {
  constexpr Index kRowsPerCheckpoint = 64;
  Lanes log_determinant = 0.0;
  for (Index i = 0; i < size; ++i) {
    Lanes* row = matrix + triangle(i);
    for (Index j = 0; j < i; ++j) {
      const Lanes* above = matrix + triangle(j);
      row[j] = less_products(row[j], row, above, j) * above[j];
    }
    const Lanes pivot = max(less_products(row[i], row, row, i), row[i] * kLeastPivot);
    log_determinant = log_determinant + log(pivot);
    row[i] = Lanes(1.0) / sqrt(pivot);
    if ((i + 1) % kRowsPerCheckpoint == 0) team.checkpoint(thread);
  }
  return log_determinant;
}

void solve(const Lanes* factor, Index size, Lanes* vector) {
  for (Index i = 0; i < size; ++i) {
    const Lanes* row = factor + triangle(i);
    vector[i] = less_products(vector[i], row, vector, i) * row[i];
  }
  for (Index i = size - 1; i >= 0; --i) {
    const Lanes* row = factor + triangle(i);
    vector[i] = vector[i] * row[i];
    for (Index j = 0; j < i; ++j) vector[j] = fma(-row[j], vector[i], vector[j]);
  }
}

// Turns the factor into the inverse of the matrix.
void invert(Lanes* factor, Index size) {
  for (Index i = 0; i < size; ++i) {
    Lanes* row = factor + triangle(i);
    for (Index k = 0; k < i; ++k) {
      const Lanes* above = factor + triangle(k);
      const Lanes weight = -row[k] * row[i];
      for (Index j = 0; j < k; ++j) row[j] = fma(weight, above[j], row[j]);
      row[k] = weight * above[k];
    }
  }
  for (Index i = 0; i < size; ++i) {
    Lanes* row = factor + triangle(i);
    const Lanes diagonal = row[i];
    for (Index j = 0; j <= i; ++j) row[j] = row[j] * diagonal;
    for (Index k = i + 1; k < size; ++k) {
      const Lanes* below = factor + triangle(k);
      for (Index j = 0; j <= i; ++j) row[j] = fma(below[i], below[j], row[j]);
    }
  }
}

}  // namespace

void gaussians(const DenseView& precisions, const DenseView& pulls, const Output& means,
               const Output& covariances, const Output& log_determinants, Resources resources) {
  const Index size = pulls.cols;
  const Index work = pulls.rows * precisions.cols * (size + 32);
  Team team(resources_for(work, resources));
  std::vector<std::vector<Lanes>> spaces(team.size());
  team.run(ceil_div(pulls.rows, kSystems), work, [&](Index task, int thread) {
    const Range rows = nth_block(task, kSystems, pulls.rows);
    spaces[thread].resize(precisions.cols + size);
    Lanes* matrix = spaces[thread].data();
    Lanes* vector = matrix + precisions.cols;
    read(precisions, rows, matrix);
    read(pulls, rows, vector);
    const Lanes log_determinant = factorize(matrix, size, team, thread);
    write(&log_determinant, rows, log_determinants);
    solve(matrix, size, vector);
    write(vector, rows, means);
    if (covariances.data == nullptr) return;
    invert(matrix, size);
    write(matrix, rows, covariances);
  });
}

}  // namespace eigencoder
