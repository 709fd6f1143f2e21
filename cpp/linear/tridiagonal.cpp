#include "linear/tridiagonal.hpp"

#include <atomic>
#include <limits>
#include <vector>

#include "kernels/random.hpp"

namespace eigencoder {
namespace {

using Doubles = Vec<double>;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Finds eigenvalues number `ranks` by bisection on Sturm counts, one in each lane.
class Bisection {
 public:
  static constexpr Index kChains = 3;  // independent divisions in flight
  static constexpr Index kBatch = kChains * kLanes<double>;

  static void run(const Tridiagonal& matrix, double norm, Range ranks, double* values) {
    std::array<double, kBatch> lanes{};
    for (Index i = 0; i < kBatch; ++i) lanes[i] = static_cast<double>(ranks.begin + i);
    std::array<Doubles, kChains> rank;
    std::array<Doubles, kChains> middle;
    for (Index c = 0; c < kChains; ++c) rank[c] = Doubles::load(&lanes[c * kLanes<double>]);
    middle.fill(0.0);
    for (int halving = 1; halving <= std::numeric_limits<double>::digits + 2; ++halving) {
      const double step = std::ldexp(norm, -halving);
      const auto below = count_below(matrix, middle);
      for (Index c = 0; c < kChains; ++c) {
        middle[c] = middle[c] + select(rank[c] < below[c], -step, step);
      }
    }
    for (Index c = 0; c < kChains; ++c) middle[c].store(&lanes[c * kLanes<double>]);
    std::copy_n(lanes.begin(), ranks.size(), values);
  }

 private:
  static std::array<Doubles, kChains> count_below(const Tridiagonal& matrix,
                                                  const std::array<Doubles, kChains>& shift) {
    constexpr double kTinyPivot = 1e-150;
    std::array<Doubles, kChains> pivot;
    std::array<Doubles, kChains> count;
    pivot.fill(1.0);
    count.fill(0.0);
    for (Index i = 0; i < matrix.diagonal.size(); ++i) {
      const Doubles square = matrix.coupling[i] * matrix.coupling[i];
      for (Index c = 0; c < kChains; ++c) {
        const Doubles next = matrix.diagonal[i] - shift[c] - square / pivot[c];
        pivot[c] = select(abs(next) < kTinyPivot, -kTinyPivot, next);
        count[c] = count[c] + ((next < kTinyPivot) & 1.0);
      }
    }
    return count;
  }
};

// The LU factors of a shifted tridiagonal matrix, with row exchanges.
class ShiftedSolver {
 public:
  explicit ShiftedSolver(Index size) : rows_(size) {}

  void factor(const Tridiagonal& matrix, double shift, double smallest_pivot) {
    const Index size = std::ssize(rows_);
    const auto coupling = [&](Index i) { return i < size ? matrix.coupling[i] : 0.0; };
    double lead = matrix.diagonal[0] - shift;
    double next = coupling(1);
    for (Index i = 0; i < size; ++i) {
      const double below = coupling(i + 1);
      const double diagonal = i + 1 < size ? matrix.diagonal[i + 1] - shift : 0.0;
      if (std::abs(lead) < smallest_pivot) lead = std::copysign(smallest_pivot, lead);
      Row& row = rows_[i];
      if (std::abs(below) > std::abs(lead)) {
        row = {1 / below, diagonal, coupling(i + 2), lead / below, true};
        lead = next - row.multiplier * diagonal;
        next = -row.multiplier * row.second;
      } else {
        row = {1 / lead, next, 0, below / lead, false};
        lead = diagonal - row.multiplier * next;
        next = coupling(i + 2);
      }
    }
  }

  void solve(double* x) const {
    const Index size = std::ssize(rows_);
    double carried = x[0];
    for (Index i = 0; i + 1 < size; ++i) {
      const bool exchanged = rows_[i].exchanged;
      x[i] = exchanged ? x[i + 1] : carried;
      carried = (exchanged ? carried : x[i + 1]) - rows_[i].multiplier * x[i];
    }
    x[size - 1] = carried;
    double first = 0;
    double second = 0;
    for (Index i = size - 1; i >= 0; --i) {
      const Row& row = rows_[i];
      x[i] = (x[i] - row.second * second - row.first * first) * row.inverse_pivot;
      second = first;
      first = x[i];
    }
  }

 private:
  struct Row {
    double inverse_pivot;
    double first;
    double second;
    double multiplier;
    bool exchanged;
  };

  std::vector<Row> rows_;
};

double residual_norm(const Tridiagonal& matrix, double value,
                     const Eigen::Ref<const Eigen::RowVectorXd>& x) {
  const Index inner = x.size() - 1;
  Eigen::ArrayXd residual = (matrix.diagonal.array() - value) * x.transpose().array();
  residual.head(inner) += matrix.coupling.tail(inner).array() * x.tail(inner).transpose().array();
  residual.tail(inner) += matrix.coupling.tail(inner).array() * x.head(inner).transpose().array();
  return residual.matrix().norm();
}

// Inverse iteration for a run of close eigenvalues, from the top down. Vectors further apart than
// `closeness` come out orthogonal by themselves.
bool find_vectors(const Tridiagonal& matrix, double norm, double closeness, const double* values,
                  Range run, Eigen::Map<RowMatrix<double>>& vectors, Team& team, int thread) {
  constexpr int kMostIterations = 6;
  const Index size = vectors.cols();
  const double tolerance = (64 + static_cast<double>(size)) * kEpsilon * norm;
  ShiftedSolver solver(size);
  Eigen::RowVectorXd start(round_up(size, kLanes<double>));
  for (Index j = run.end - 1; j >= run.begin; --j) {
    const RandomField random = RandomField().split(j);
    for (Index i = 0; i < size; i += kLanes<double>)
      (random.uniform<double>(i) - 0.5).store(&start[i]);
    auto x = vectors.row(j);
    x = start.head(size);
    // Just off the eigenvalue, so that all copies of a repeated one grow alike.
    solver.factor(matrix, values[j] + 3 * kEpsilon * norm, kEpsilon * norm);
    bool converged = false;
    for (int iteration = 0; iteration < kMostIterations && !converged; ++iteration) {
      solver.solve(x.data());
      for (int sweep = 0; sweep < 2; ++sweep) {
        const double before = x.norm();
        for (Index other = j + 1; other < run.end && values[other] - values[j] < closeness;
             ++other) {
          x -= x.dot(vectors.row(other)) * vectors.row(other);
        }
        const double after = x.norm();
        x /= after;
        if (after > before / 2) break;
      }
      converged = iteration > 0 && residual_norm(matrix, values[j], x) <= tolerance;
    }
    if (!converged) return false;
    team.checkpoint(thread);
  }
  return true;
}

}  // namespace

bool largest_eigenpairs(const Tridiagonal& matrix, double* values,
                        Eigen::Map<RowMatrix<double>>& vectors, Team& team) {
  const Index size = vectors.cols();
  const Index count = vectors.rows();
  const double bound =
      matrix.diagonal.cwiseAbs().maxCoeff() + 2 * matrix.coupling.cwiseAbs().maxCoeff();
  if (bound == 0) {
    std::fill_n(values, count, 0.0);
    vectors.setIdentity();
    return true;
  }
  team.run(ceil_div(count, Bisection::kBatch), 1000 * size * count,
           [&](Index task, int /*thread*/) {
             const Range part = nth_block(task, Bisection::kBatch, count);
             Bisection::run(matrix, bound, {size - count + part.begin, size - count + part.end},
                            values + part.begin);
           });

  const double closeness = 3e-3 * bound;
  std::vector<Range> runs;
  for (Index j = 0; j < count; ++j) {
    if (j == 0 || values[j] - values[j - 1] >= closeness) runs.push_back({j, j});
    ++runs.back().end;
  }
  std::atomic<bool> converged = true;
  team.run(std::ssize(runs), 1000 * size * count, [&](Index task, int thread) {
    if (!find_vectors(matrix, bound, closeness, values, runs[task], vectors, team, thread)) {
      converged = false;
    }
  });
  return converged;
}

}  // namespace eigencoder
