#include "linear/tridiagonal.hpp"

#include <algorithm>
#include <atomic>
#include <limits>
#include <span>
#include <vector>

#include "kernels/random.hpp"

namespace eigencoder {
namespace {

using Doubles = Vec<double>;
constexpr double kEpsilon = std::numeric_limits<double>::epsilon();

// Sturm's count of the eigenvalues below each lane's shift.
template <std::size_t Chains>
std::array<Doubles, Chains> count_below(const Tridiagonal& matrix,
                                        const std::array<Doubles, Chains>& shift) {
  constexpr double kTinyPivot = 1e-150;
  std::array<Doubles, Chains> pivot;
  std::array<Doubles, Chains> count;
  pivot.fill(1.0);
  count.fill(0.0);
  for (Index i = 0; i < matrix.diagonal.size(); ++i) {
    const Doubles square = matrix.coupling[i] * matrix.coupling[i];
    for (std::size_t c = 0; c < Chains; ++c) {
      const Doubles next = matrix.diagonal[i] - shift[c] - square / pivot[c];
      pivot[c] = select(abs(next) < kTinyPivot, -kTinyPivot, next);
      count[c] = count[c] + ((next < kTinyPivot) & 1.0);
    }
  }
  return count;
}

constexpr Index kChains = 3;  // independent divisions in flight
constexpr Index kShifts = kChains * kLanes<double>;

// Finds eigenvalues number `ranks`, at most kShifts of them. They share the lanes, and each round
// cuts an eigenvalue's interval at as many points as it has lanes.
void bisect(const Tridiagonal& matrix, double norm, Range ranks, double* values) {
  const Index cuts = kShifts / ranks.size();
  std::array<double, kShifts> middles{};
  std::array<double, kShifts> lanes{};
  for (double radius = norm; radius > kEpsilon / 8 * norm;) {
    radius /= static_cast<double>(cuts + 1);
    // Place p of an interval lies at (2 p - cuts) radii from its middle, and the cuts between them.
    const auto moved = [&](Index i, Index half_places) {
      return middles[i] + static_cast<double>(half_places - cuts) * radius;
    };
    for (Index i = 0; i < ranks.size(); ++i) {
      for (Index cut = 0; cut < cuts; ++cut) lanes[i * cuts + cut] = moved(i, 2 * cut + 1);
    }
    std::array<Doubles, kChains> shifts;
    for (Index c = 0; c < kChains; ++c) shifts[c] = Doubles::load(&lanes[c * kLanes<double>]);
    const auto below = count_below(matrix, shifts);
    std::array<double, kShifts> counts{};
    for (Index c = 0; c < kChains; ++c) below[c].store(&counts[c * kLanes<double>]);
    for (Index i = 0; i < ranks.size(); ++i) {
      const auto rank = static_cast<double>(ranks.begin + i);
      const Index passed = std::ranges::count_if(std::span(counts).subspan(i * cuts, cuts),
                                                 [&](double count) { return count <= rank; });
      middles[i] = moved(i, 2 * passed);
    }
  }
  std::copy_n(middles.begin(), ranks.size(), values);
}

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
                  Range run, Eigen::Ref<RowMatrix<double>>& vectors, Team& team, int thread) {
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

double norm_bound(const Tridiagonal& matrix) {
  return matrix.diagonal.cwiseAbs().maxCoeff() + 2 * matrix.coupling.cwiseAbs().maxCoeff();
}

Index count_above(const Tridiagonal& matrix, double x) {
  return matrix.diagonal.size() - static_cast<Index>(largest(count_below<1>(matrix, {x})[0]));
}

bool largest_eigenpairs(const Tridiagonal& matrix, double* values,
                        Eigen::Ref<RowMatrix<double>> vectors, Team& team) {
  const Index size = vectors.cols();
  const Index count = vectors.rows();
  const double bound = norm_bound(matrix);
  if (bound == 0) {
    std::fill_n(values, count, 0.0);
    vectors.setIdentity();
    return true;
  }
  team.run(ceil_div(count, kShifts), 1000 * size * count, [&](Index task, int /*thread*/) {
    const Range part = nth_block(task, kShifts, count);
    bisect(matrix, bound, {size - count + part.begin, size - count + part.end},
           values + part.begin);
  });
  // Equal values from different tasks may differ in their last digit.
  std::sort(values, values + count);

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
