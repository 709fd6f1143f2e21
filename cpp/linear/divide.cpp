// All eigenpairs of a tridiagonal matrix by Cuppen's divide and conquer. Two halves that are solved
// differ from their whole by a matrix of rank one, so nearly all the work is in products.
#include "linear/divide.hpp"

#include <Eigen/Eigenvalues>
#include <atomic>
#include <bit>
#include <numeric>

#include "kernels/product.hpp"
#include "linear/secular.hpp"

namespace eigencoder {
namespace {

constexpr Index kWidth = kPanelWidth<double>;

// Where an eigenvector of the halves is not zero. Products skip the rest.
enum class Support : std::uint8_t { left, both, right };

// Joins the eigenpairs of rows [begin, middle) and [middle, end), in place and in no order.
class Merge {
 public:
  Merge(Range block, Index middle, double coupling, double* values, PanelMatrix<double>& vectors)
      : block_(block),
        middle_(middle),
        strength_(2 * std::abs(coupling)),
        values_(values + block.begin, block.size()),
        links_(block.size()),
        support_(block.size()),
        vectors_(vectors) {
    for (Index i = 0; i < block.size(); ++i) {
      const bool left = block.begin + i < middle;
      support_[i] = left ? Support::left : Support::right;
      links_[i] = *vectors.at(block.begin + i, left ? middle - 1 : middle) *
                  std::copysign(std::sqrt(0.5), left ? 1 : coupling);
    }
  }

  bool run(Team& team) {
    deflate();
    const Index count = std::ssize(coupled_);
    if (count == 0) return true;
    SecularEquation equation(values_(coupled_), links_(coupled_), strength_);
    if (!equation.solve(team)) return false;
    std::vector<Index> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](Index i) { return support_[coupled_[i]]; });
    std::vector<Index> sources(count);
    std::ranges::transform(order, sources.begin(), [&](Index i) { return coupled_[i]; });
    mix(equation.eigenvectors(order, team), sources, team);
    values_(coupled_) = equation.roots();
    return true;
  }

 private:
  // Sets aside the pairs that the join leaves as they are: those with no link to speak of, and one
  // of any two with the same value, once a rotation has given the other all of their link.
  void deflate() {
    // The matrix's norm is at least one. Far below that, the squares of slopes would overflow.
    const double size = std::max({values_.abs().maxCoeff(), strength_, 1e-50});
    const double negligible = 8 * std::numeric_limits<double>::epsilon() * size;
    std::vector<Index> ascending(block_.size());
    std::iota(ascending.begin(), ascending.end(), 0);
    std::ranges::stable_sort(ascending, {}, [&](Index i) { return values_[i]; });
    for (const Index next : ascending) {
      if (strength_ * std::abs(links_[next]) <= negligible) continue;
      if (!coupled_.empty() && rotate_if_alike(coupled_.back(), next, negligible))
        coupled_.pop_back();
      coupled_.push_back(next);
    }
  }

  bool rotate_if_alike(Index first, Index second, double negligible) {
    const double length =
        std::sqrt(links_[first] * links_[first] + links_[second] * links_[second]);
    const double cosine = links_[second] / length;
    const double sine = links_[first] / length;
    const double gap = values_[second] - values_[first];
    if (std::abs(gap * cosine * sine) > negligible) return false;
    for (Index col = block_.begin; col < block_.end; col += kLanes<double>) {
      const Vec<double> a = vectors_.load(block_.begin + first, col);
      const Vec<double> b = vectors_.load(block_.begin + second, col);
      vectors_.store(block_.begin + first, col, a * cosine - b * sine);
      vectors_.store(block_.begin + second, col, a * sine + b * cosine);
    }
    values_[first] += gap * sine * sine;
    values_[second] -= gap * sine * sine;
    links_[second] = length;
    if (support_[first] != support_[second]) support_[second] = Support::both;
    return true;
  }

  // Row coupled_[i] becomes the sum over j of weights(i, j) times row sources[j].
  void mix(const PanelMatrix<double>& weights, const std::vector<Index>& sources, Team& team) {
    constexpr Index kTaskCols = 64;
    constexpr Index kStep = 8 * kTileRows;
    const Index count = std::ssize(sources);
    const auto only = [&](Support side) {
      return std::ranges::count(sources, side, [&](Index i) { return support_[i]; });
    };
    const Range left{0, count - only(Support::right)};
    const Range right{only(Support::left) / kWidth * kWidth, count};
    team.run(ceil_div(block_.size(), kTaskCols), count * count * block_.size() / 2,
             [&](Index task, int /*thread*/) {
               const Range part = nth_block(task, kTaskCols, block_.size());
               const Index first_col = block_.begin + part.begin;
               PanelMatrix<double> old(count, part.size(), Contents::unset);
               for (Index col = 0; col < part.size(); col += kWidth) {
                 for (Index j = 0; j < count; ++j) {
                   std::copy_n(vectors_.at(block_.begin + sources[j], first_col + col), kWidth,
                               old.at(j, col));
                 }
               }
               alignas(kCacheLineBytes) std::array<double, kStep * kWidth> sums{};
               for (Index first = 0; first < count; first += kStep) {
                 const Range rows{first, std::min(first + kStep, count)};
                 for (Index col = 0; col < part.size(); col += kWidth) {
                   const Range depth = first_col + col < middle_ ? left : right;
                   if (depth.size() <= 0) continue;  // those entries are zero, and stay so
                   multiply<double>(weights, rows, depth, {old.at(0, col)}, kWidth, {sums.data()});
                   for (Index i = 0; i < rows.size(); ++i) {
                     std::copy_n(&sums[i * kWidth], kWidth,
                                 vectors_.at(block_.begin + coupled_[first + i], first_col + col));
                   }
                 }
               }
             });
  }

  Range block_;
  Index middle_;
  double strength_;
  Eigen::Map<Eigen::ArrayXd> values_;
  Eigen::ArrayXd links_;  // each vector's part in the matrix of rank one
  std::vector<Support> support_;
  std::vector<Index> coupled_;  // in ascending order of their values
  PanelMatrix<double>& vectors_;
};

// The block less its share of the couplings that join it to its neighbours.
bool solve_leaf(const Tridiagonal& matrix, Range block, double* values,
                PanelMatrix<double>& vectors) {
  Eigen::VectorXd diagonal = matrix.diagonal.segment(block.begin, block.size());
  diagonal[0] -= std::abs(matrix.coupling[block.begin]);
  if (block.end < vectors.rows())
    diagonal[block.size() - 1] -= std::abs(matrix.coupling[block.end]);
  Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
  solver.computeFromTridiagonal(diagonal,
                                matrix.coupling.segment(block.begin + 1, block.size() - 1));
  if (solver.info() != Eigen::Success) return false;
  for (Index i = 0; i < block.size(); ++i) {
    values[block.begin + i] = solver.eigenvalues()[i];
    for (Index j = 0; j < block.size(); ++j) {
      *vectors.at(block.begin + i, block.begin + j) = solver.eigenvectors()(j, i);
    }
  }
  return true;
}

bool solve_unbroken(const Tridiagonal& matrix, double* values, PanelMatrix<double>& vectors,
                    Team& team) {
  constexpr Index kSmallestLeaf = std::max<Index>(12, kWidth);
  const Index size = matrix.diagonal.size();
  const auto leaves =
      static_cast<Index>(std::bit_floor<std::size_t>(std::max<Index>(1, size / kSmallestLeaf)));
  // Blocks start at panels.
  const auto edge = [&](Index leaf) {
    return leaf == leaves ? size : size / kWidth * leaf / leaves * kWidth;
  };
  std::atomic<bool> converged = true;
  team.run(leaves, 5000 * size, [&](Index leaf, int /*thread*/) {
    if (!solve_leaf(matrix, {edge(leaf), edge(leaf + 1)}, values, vectors)) converged = false;
  });
  for (Index span = 2; span <= leaves && converged; span *= 2) {
    const auto merge = [&](Index task, Team& crew) {
      const Index middle = edge(task * span + span / 2);
      const Range block{edge(task * span), edge((task + 1) * span)};
      if (!Merge(block, middle, matrix.coupling[middle], values, vectors).run(crew))
        converged = false;
    };
    const Index merges = leaves / span;
    constexpr Index kLargestTask = 256;
    if (merges > 1 && size / merges <= kLargestTask) {
      team.run(merges, 200 * size * size / merges, [&](Index task, int /*thread*/) {
        Team alone;
        merge(task, alone);
      });
    } else {
      for (Index task = 0; task < merges; ++task) merge(task, team);
    }
  }
  return converged;
}

bool breaks_before(const Tridiagonal& matrix, Index row) {
  const double neighbours = std::sqrt(std::abs(matrix.diagonal[row - 1] * matrix.diagonal[row]));
  return std::abs(matrix.coupling[row]) <= std::numeric_limits<double>::epsilon() * neighbours;
}

}  // namespace

// Pieces that nothing joins are solved apart, so that a huge one drowns no other.
bool all_eigenpairs(const Tridiagonal& matrix, double* values, PanelMatrix<double>& vectors,
                    Team& team) {
  const Index size = matrix.diagonal.size();
  for (Range piece{0, 1}; piece.begin < size; piece = {piece.end, piece.end + 1}) {
    while (piece.end < size && !breaks_before(matrix, piece.end)) ++piece.end;
    Tridiagonal own{matrix.diagonal.segment(piece.begin, piece.size()),
                    matrix.coupling.segment(piece.begin, piece.size())};
    own.coupling[0] = 0;
    const double scale =
        std::max({own.diagonal.cwiseAbs().maxCoeff(), own.coupling.cwiseAbs().maxCoeff(),
                  std::numeric_limits<double>::min()});
    own.diagonal /= scale;
    own.coupling /= scale;
    PanelMatrix<double> part;
    if (piece.size() < size) part = PanelMatrix<double>(piece.size(), piece.size());
    if (!solve_unbroken(own, values + piece.begin, part.rows() > 0 ? part : vectors, team))
      return false;
    Eigen::Map<Eigen::ArrayXd>(values + piece.begin, piece.size()) *= scale;
    for (Index i = 0; i < part.rows(); ++i) {
      for (Index j = 0; j < part.cols(); ++j)
        *vectors.at(piece.begin + i, piece.begin + j) = *part.at(i, j);
    }
  }
  return true;
}

}  // namespace eigencoder
