// All eigenpairs of a tridiagonal matrix by Cuppen's divide and conquer. Two halves that are solved
// differ from their whole by a matrix of rank one, so nearly all the work is in products.
#include "linear/divide.hpp"

#include <atomic>
#include <bit>
#include <numeric>
#include <optional>

#include "kernels/product.hpp"
#include "linear/rotations.hpp"
#include "linear/secular.hpp"

namespace eigencoder {
namespace {

constexpr Index kWidth = kPanelWidth<double>;

// Where an eigenvector of the halves is not zero. Products skip the rest.
enum class Support : std::uint8_t { left, both, right };

// Joins the eigenpairs of rows [begin, middle) and [middle, end), which stay in no order.
class Merge {
 public:
  Merge(Range block, Index middle, double coupling, double* values, PanelView<double> vectors)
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

  bool find_values(Team& team) {
    deflate();
    equation_ = SecularEquation(values_(coupled_), links_(coupled_), strength_);
    if (!equation_.solve(team)) return false;
    values_(coupled_) = equation_.roots();
    return true;
  }

  // Calls write(row, col, entries) with a panel's width of each wanted vector that the join
  // changes. It may write over the old vectors. Entries that are zero in all of those are left out.
  template <class Wanted, class Writer>
  void find_vectors(const Wanted& wanted, const Writer& write, Team& team) const {
    std::vector<Index> order(coupled_.size());
    std::iota(order.begin(), order.end(), 0);
    std::vector<Index> roots = order;
    std::erase_if(roots, [&](Index i) { return !wanted(block_.begin + coupled_[i]); });
    if (roots.empty()) return;
    std::ranges::stable_sort(order, {}, [&](Index i) { return support_[coupled_[i]]; });
    std::vector<Index> sources(order.size());
    std::ranges::transform(order, sources.begin(), [&](Index i) { return coupled_[i]; });
    mix(equation_.eigenvectors(roots, order, team), sources, team,
        [&](Index i, Index col, const double* entries) {
          write(block_.begin + coupled_[roots[i]], col, entries);
        });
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
    rotate_rows(vectors_, block_.begin + first, block_.begin + second, block_, cosine, sine);
    values_[first] += gap * sine * sine;
    values_[second] -= gap * sine * sine;
    links_[second] = length;
    if (support_[first] != support_[second]) support_[second] = Support::both;
    return true;
  }

  // Result i is the sum over j of weights(i, j) times row sources[j].
  template <class Writer>
  void mix(const PanelMatrix<double>& weights, const std::vector<Index>& sources, Team& team,
           const Writer& write) const {
    constexpr Index kTaskCols = 64;
    constexpr Index kStep = 8 * kTileRows;
    const Index count = std::ssize(sources);
    const auto only = [&](Support side) {
      return std::ranges::count(sources, side, [&](Index i) { return support_[i]; });
    };
    const Range left{0, count - only(Support::right)};
    const Range right{only(Support::left) / kWidth * kWidth, count};
    team.run(ceil_div(block_.size(), kTaskCols), weights.rows() * count * block_.size() / 2,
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
               for (Index first = 0; first < weights.rows(); first += kStep) {
                 const Range rows{first, std::min(first + kStep, weights.rows())};
                 for (Index col = 0; col < part.size(); col += kWidth) {
                   const Range depth = first_col + col < middle_ ? left : right;
                   if (depth.size() <= 0) continue;  // those entries are zero, and stay so
                   multiply<double>(weights, rows, depth, {old.at(0, col)}, kWidth, {sums.data()});
                   for (Index i = 0; i < rows.size(); ++i) {
                     write(first + i, first_col + col, &sums[i * kWidth]);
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
  PanelView<double> vectors_;
  SecularEquation equation_;
};

// The block less its share of the couplings that join it to its neighbours.
bool solve_leaf(const Tridiagonal& matrix, Range block, double* values, PanelView<double> vectors) {
  Eigen::VectorXd couplings(block.size());
  for (Index i = block.begin; i < block.end; ++i) {
    values[i] = matrix.diagonal[i];
    couplings[i - block.begin] = i + 1 < matrix.coupling.size() ? matrix.coupling[i + 1] : 0;
    *vectors.at(i, i) = 1;
  }
  values[block.begin] -= std::abs(matrix.coupling[block.begin]);
  values[block.end - 1] -= std::abs(couplings[block.size() - 1]);
  return diagonalize(values + block.begin, couplings.data(), block.size(),
                     {vectors.at(block.begin, block.begin), vectors.panel_stride});
}

bool breaks_before(const Tridiagonal& matrix, Index row) {
  const double neighbours = std::sqrt(std::abs(matrix.diagonal[row - 1] * matrix.diagonal[row]));
  return std::abs(matrix.coupling[row]) <= std::numeric_limits<double>::epsilon() * neighbours;
}

}  // namespace

// Rows that nothing joins to the others. They are solved apart, so that a huge piece drowns no
// other.
class DividedSpectrum::Piece {
 public:
  explicit Piece(Range rows) : rows_(rows), vectors_(rows.size(), rows.size()) {}

  bool solve(const Tridiagonal& whole, double* values, Team& team) {
    Tridiagonal matrix{whole.diagonal.segment(rows_.begin, rows_.size()),
                       whole.coupling.segment(rows_.begin, rows_.size())};
    matrix.coupling[0] = 0;
    const double scale =
        std::max({matrix.diagonal.cwiseAbs().maxCoeff(), matrix.coupling.cwiseAbs().maxCoeff(),
                  std::numeric_limits<double>::min()});
    matrix.diagonal /= scale;
    matrix.coupling /= scale;
    if (!divide(matrix, values + rows_.begin, team)) return false;
    Eigen::Map<Eigen::ArrayXd>(values + rows_.begin, rows_.size()) *= scale;
    return true;
  }

  // The whole matrix's vector i goes to row ranks[i] - lowest, unless that is negative.
  void write_vectors(const std::vector<Index>& ranks, Index lowest,
                     Eigen::Map<RowMatrix<double>>& rows, Team& team) const {
    const Index size = rows_.size();
    const auto wanted = [&](Index i) { return ranks[rows_.begin + i] >= lowest; };
    const auto write = [&](Index i, Index col, const double* entries) {
      double* target = &rows(ranks[rows_.begin + i] - lowest, rows_.begin + col);
      if (col + kWidth <= size) {
        std::copy_n(entries, kWidth, target);
      } else {
        std::copy_n(entries, size - col, target);
      }
    };
    constexpr Index kStep = 32;
    team.run(ceil_div(size, kStep), 8 * size * size, [&](Index task, int /*thread*/) {
      const Range part = nth_block(task, kStep, size);
      for (Index i = part.begin; i < part.end; ++i) {
        if (!wanted(i)) continue;
        rows.row(ranks[rows_.begin + i] - lowest).setZero();
        for (Index col = 0; col < size; col += kWidth) write(i, col, vectors_.at(i, col));
      }
    });
    if (last_merge_) last_merge_->find_vectors(wanted, write, team);
  }

 private:
  bool divide(const Tridiagonal& matrix, double* values, Team& team) {
    constexpr Index kSmallestLeaf = std::max<Index>(20, kWidth);
    const Index size = rows_.size();
    const PanelView<double> vectors = vectors_.view();
    const auto leaves =
        static_cast<Index>(std::bit_floor<std::size_t>(std::max<Index>(1, size / kSmallestLeaf)));
    // Blocks start at panels.
    const auto edge = [&](Index leaf) {
      return leaf == leaves ? size : size / kWidth * leaf / leaves * kWidth;
    };
    const auto merge_of = [&](Index first, Index span) {
      const Index middle = edge(first + span / 2);
      return Merge({edge(first), edge(first + span)}, middle, matrix.coupling[middle], values,
                   vectors);
    };
    const auto overwrite = [vectors](Index i, Index col, const double* entries) {
      std::copy_n(entries, kWidth, vectors.at(i, col));
    };
    std::atomic<bool> converged = true;
    team.run(leaves, 5000 * size, [&](Index leaf, int /*thread*/) {
      if (!solve_leaf(matrix, {edge(leaf), edge(leaf + 1)}, values, vectors)) converged = false;
    });
    for (Index span = 2; span < leaves && converged; span *= 2) {
      const auto join = [&](Index task, Team& crew) {
        Merge merge = merge_of(task * span, span);
        if (merge.find_values(crew)) {
          merge.find_vectors([](Index /*i*/) { return true; }, overwrite, crew);
        } else {
          converged = false;
        }
      };
      const Index merges = leaves / span;
      constexpr Index kLargestTask = 256;
      if (size / merges <= kLargestTask) {
        team.run(merges, 200 * size * size / merges, [&](Index task, int /*thread*/) {
          Team alone;
          join(task, alone);
        });
      } else {
        for (Index task = 0; task < merges; ++task) join(task, team);
      }
    }
    if (!converged || leaves == 1) return converged;
    return last_merge_.emplace(merge_of(0, leaves)).find_values(team);
  }

  Range rows_;
  PanelMatrix<double> vectors_;  // as they are before the last merge
  std::optional<Merge> last_merge_;
};

DividedSpectrum::DividedSpectrum() = default;
DividedSpectrum::~DividedSpectrum() = default;

bool DividedSpectrum::solve(const Tridiagonal& matrix, Team& team) {
  const Index size = matrix.diagonal.size();
  values_.resize(size);
  for (Range piece{0, 1}; piece.begin < size; piece = {piece.end, piece.end + 1}) {
    while (piece.end < size && !breaks_before(matrix, piece.end)) ++piece.end;
    if (!pieces_.emplace_back(piece).solve(matrix, values_.data(), team)) return false;
  }
  std::vector<std::pair<double, Index>> ascending(size);
  for (Index i = 0; i < size; ++i) ascending[i] = {values_[i], i};
  std::ranges::sort(ascending);
  ranks_.resize(size);
  for (Index rank = 0; rank < size; ++rank) {
    values_[rank] = ascending[rank].first;
    ranks_[ascending[rank].second] = rank;
  }
  return true;
}

void DividedSpectrum::largest_vectors(Eigen::Map<RowMatrix<double>> rows, Team& team) const {
  for (const Piece& piece : pieces_) {
    piece.write_vectors(ranks_, rows.cols() - rows.rows(), rows, team);
  }
}

}  // namespace eigencoder
