// The largest eigenpairs of a dense matrix, through a threaded reduction to tridiagonal form. Its
// cost does not depend on how the eigenvalues are spaced.
#include <cmath>
#include <limits>
#include <numeric>

#include "kernels/product.hpp"
#include "kernels/transfer.hpp"
#include "linear/decompositions.hpp"
#include "linear/divide.hpp"
#include "linear/reflections.hpp"

namespace eigencoder {
namespace {

// Beyond a third of the spectrum, divide and conquer is faster than inverse iteration.
constexpr Index kManyPairs = 3;

// Adds what `Count` rows of a lower triangle contribute to y = A * x, reading each entry once.
template <class T, int Count>
void add_symmetric_rows(const T* rows, Index stride, Index first, const T* x, T* y) {
  Vec<T> dots[Count];
  Vec<T> factors[Count];
  for (int r = 0; r < Count; ++r) {
    dots[r] = T{0};
    factors[r] = x[first + r];
  }
  const Index whole = first / kLanes<T> * kLanes<T>;
  for (Index col = 0; col < whole; col += kLanes<T>) {
    const Vec<T> part = Vec<T>::load(x + col);
    Vec<T> total = Vec<T>::load(y + col);
#pragma GCC unroll 8
    for (int r = 0; r < Count; ++r) {
      const Vec<T> entries = Vec<T>::load(rows + r * stride + col);
      dots[r] = fma(entries, part, dots[r]);
      total = fma(entries, factors[r], total);
    }
    total.store(y + col);
  }
  // The vectors that reach the diagonal are masked.
  for (Index col = whole; col < first + Count; col += kLanes<T>) {
    Vec<T> total = Vec<T>::load(y + col);
#pragma GCC unroll 8
    for (int r = 0; r < Count; ++r) {
      const Vec<T> entries = Vec<T>::load(rows + r * stride + col);
      dots[r] =
          fma(Vec<T>::first_lanes(first + r + 1 - col) & entries, Vec<T>::load(x + col), dots[r]);
      total = fma(Vec<T>::first_lanes(first + r - col) & entries, factors[r], total);
    }
    total.store(y + col);
  }
  for (int r = 0; r < Count; ++r) y[first + r] += sum(dots[r]);
}

// Applies I - strength * v v^T to the first `size` rows of a panel.
template <class T>
void reflect(const T* v, Index size, T strength, T* panel) {
  constexpr Index kChains = 4;  // independent sums in flight
  const auto entry = [panel](Index row, Index vector) {
    return panel + row * kPanelWidth<T> + vector * kLanes<T>;
  };
  Vec<T> dots[kChains][kTileVectors];
  for (auto& chain : dots) std::ranges::fill(chain, T{0});
  const auto add = [&](Index row, Index chain) {
    for (Index j = 0; j < kTileVectors; ++j) {
      dots[chain][j] = fma(Vec<T>(v[row]), Vec<T>::load(entry(row, j)), dots[chain][j]);
    }
  };
  Index row = 0;
  for (; row + kChains <= size; row += kChains) {
#pragma GCC unroll 4
    for (Index chain = 0; chain < kChains; ++chain) add(row + chain, chain);
  }
  for (; row < size; ++row) add(row, 0);
  Vec<T> steps[kTileVectors];
  for (Index j = 0; j < kTileVectors; ++j) {
    steps[j] = (dots[0][j] + dots[1][j] + dots[2][j] + dots[3][j]) * -strength;
  }
#pragma GCC unroll 2
  for (row = 0; row < size; ++row) {
    const Vec<T> factor = v[row];
    for (Index j = 0; j < kTileVectors; ++j) {
      fma(factor, steps[j], Vec<T>::load(entry(row, j))).store(entry(row, j));
    }
  }
}

// Householder reflections from the last row up. Each reflector replaces the row it cleared, and
// their effect on the rows above is applied a batch at a time, as one product.
template <class T>
class Reduction {
 public:
  Reduction(const DenseView& matrix, double scale, Team& team)
      : size_(matrix.rows),
        // An odd number of cache lines keeps the rows out of each other's cache sets.
        stride_((ceil_div(size_ + kPanelWidth<T>, kLine) / 2 * 2 + 1) * kLine),
        memory_(size_ * stride_),
        storage_(memory_.data(), size_, stride_),
        pending_(RowMatrix<T>::Zero(2 * kBatch, stride_)),
        partial_(kMostTasks, stride_),
        left_(2 * kBatch, size_),
        right_(2 * kBatch, size_),
        strengths_(size_),
        team_(team) {
    team.run(ceil_div(size_, 32), 8 * size_ * size_, [&](Index task, int /*thread*/) {
      const Range rows = nth_block(task, 32, size_);
      for (Index i = rows.begin; i < rows.end; ++i) {
        storage_.row(i).head(i + 1) = map_of<T>(matrix).row(i).head(i + 1) / static_cast<T>(scale);
        storage_.row(i).segment(i + 1, kPanelWidth<T>).setZero();
      }
    });
  }

  Tridiagonal run() {
    Tridiagonal result{Eigen::VectorXd(size_), Eigen::VectorXd::Zero(size_)};
    Index waiting = 0;
    for (Index i = size_ - 1; i >= 0; --i) {
      auto row = storage_.row(i).head(i + 1);
      for (Index j = 0; j < waiting; ++j) {
        row -= pending_(2 * j, i) * pending_.row(2 * j + 1).head(i + 1) +
               pending_(2 * j + 1, i) * pending_.row(2 * j).head(i + 1);
      }
      result.diagonal[i] = row[i];
      if (i == 0) break;
      result.coupling[i] = make_reflector(i);
      queue_update(i, waiting++);
      if (waiting == kBatch) {
        apply_updates(i);
        waiting = 0;
      }
    }
    return result;
  }

  // Turns eigenvectors of the tridiagonal matrix into those of the original.
  void transform_back(Eigen::Map<RowMatrix<double>>& vectors) const {
    constexpr Index kWidth = kPanelWidth<T>;
    const Index count = vectors.rows();
    team_.run(ceil_div(count, kWidth), 4 * count * size_ * size_, [&](Index task, int /*thread*/) {
      const Range part = nth_block(task, kWidth, count);
      RowMatrix<T> panel = RowMatrix<T>::Zero(size_, kWidth);
      panel.leftCols(part.size()) =
          vectors.middleRows(part.begin, part.size()).transpose().template cast<T>();
      for (Index i = 1; i < size_; ++i) reflect(&storage_(i, 0), i, strengths_[i], panel.data());
      vectors.middleRows(part.begin, part.size()) =
          panel.leftCols(part.size()).transpose().template cast<double>();
    });
  }

  [[nodiscard]] Reflections reflections() const { return {storage_, strengths_, team_}; }

 private:
  static constexpr Index kBatch = 12;
  static constexpr Index kMostTasks = 16;
  static constexpr Index kLine = kCacheLineBytes / sizeof(T);
  static constexpr int kRowGroup = 4;

  // Makes the reflector that clears row i up to its last entry, and returns that entry.
  T make_reflector(Index i) {
    auto v = storage_.row(i).head(i);
    const T last = v[i - 1];
    const T others = v.head(i - 1).squaredNorm();
    strengths_[i] = 0;
    if (others < std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon()) return last;
    const T remaining = -std::copysign(std::sqrt(others + last * last), last);
    strengths_[i] = (remaining - last) / remaining;
    v *= 1 / (last - remaining);
    v[i - 1] = 1;
    return remaining;
  }

  // The reflection changes the leading block by -(v w^T + w v^T). Stores v and w.
  void queue_update(Index i, Index waiting) {
    auto v = pending_.row(2 * waiting).head(i);
    auto w = pending_.row(2 * waiting + 1).head(i);
    v = storage_.row(i).head(i);

    const Index tasks = i < 160 ? 1 : std::min(2 * ceil_div(i, 512), kMostTasks);
    // Equal areas of the triangle.
    const auto boundary = [&](Index task) {
      const double share = std::sqrt(static_cast<double>(task) / static_cast<double>(tasks));
      return task == tasks ? i : static_cast<Index>(share * static_cast<double>(i)) / 16 * 16;
    };
    team_.run(tasks, 4 * i * i, [&](Index task, int /*thread*/) {
      auto y = partial_.row(task);
      y.head(round_up(i, kLanes<T>)).setZero();
      const Index end = boundary(task + 1);
      Index row = boundary(task);
      for (; row + kRowGroup <= end; row += kRowGroup) {
        add_symmetric_rows<T, kRowGroup>(&storage_(row, 0), stride_, row, v.data(), y.data());
      }
      for (; row < end; ++row) {
        add_symmetric_rows<T, 1>(&storage_(row, 0), stride_, row, v.data(), y.data());
      }
      const Range earlier = nth_share(task, tasks, waiting);
      for (Index j = earlier.begin; j < earlier.end; ++j) {
        const auto old_v = pending_.row(2 * j).head(i);
        const auto old_w = pending_.row(2 * j + 1).head(i);
        y.head(i) -= old_w.dot(v) * old_v + old_v.dot(v) * old_w;
      }
    });
    w = partial_.row(0).head(i);
    for (Index task = 1; task < tasks; ++task) w += partial_.row(task).head(i);
    w *= strengths_[i];
    w -= (strengths_[i] / 2 * w.dot(v)) * v;
  }

  void apply_updates(Index size) {
    constexpr Index kWidth = kPanelWidth<T>;
    for (Index j = 0; j < 2 * kBatch; ++j) {
      for (Index col = 0; col < size; col += kLanes<T>) {
        const Vec<T> part = Vec<T>::load(&pending_(j, col));
        left_.store(j, col, part);
        right_.store(j % 2 == 0 ? j + 1 : j - 1, col, -part);
      }
    }
    team_.run(ceil_div(size, kWidth), kBatch * size * size, [&](Index task, int /*thread*/) {
      const Range rows = nth_block(task, kWidth, size);
      for (Index col = 0; col < rows.end; col += kWidth) {
        const PanelPair<T> pair{left_.at(0, rows.begin), right_.at(0, col)};
        multiply_transposed<T>({&pair, 1}, 2 * kBatch, rows.size(),
                               std::min(kWidth, rows.end - col),
                               {&storage_(rows.begin, col), stride_}, Write::add);
      }
    });
  }

  Index size_;
  Index stride_;
  Scratch<T> memory_;
  Eigen::Map<RowMatrix<T>> storage_;
  RowMatrix<T> pending_;  // v and w in turn
  RowMatrix<T> partial_;
  PanelMatrix<T> left_;
  PanelMatrix<T> right_;
  std::vector<T> strengths_;
  Team& team_;
};

// For much of the spectrum. All pairs of the tridiagonal matrix are found, and the wanted vectors
// go back through the reflections in blocks.
bool many_eigenpairs(Reduction<double>& reduction, double* values, const Output& vectors,
                     Team& team) {
  const Index size = vectors.cols;
  std::vector<double> all_values(size);
  PanelMatrix<double> all_vectors(size, size);
  if (!all_eigenpairs(reduction.run(), all_values.data(), all_vectors, team)) return false;
  std::vector<Index> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](Index i) { return all_values[i]; });
  const auto wanted = std::span(order).last(vectors.rows);
  const Reflections reflections = reduction.reflections();
  constexpr Index kStep = 8 * kTileRows;
  team.run(ceil_div(vectors.rows, kStep), vectors.rows * size * size,
           [&](Index task, int /*thread*/) {
             const Range rows = nth_block(task, kStep, vectors.rows);
             PanelMatrix<double> block(rows.size(), size, Contents::unset);
             for (Index i = 0; i < rows.size(); ++i) {
               const Index source = wanted[rows.begin + i];
               values[rows.begin + i] = all_values[source];
               for (Index col = 0; col < size; col += kPanelWidth<double>) {
                 std::copy_n(all_vectors.at(source, col), kPanelWidth<double>, block.at(i, col));
               }
             }
             reflections.apply(block, rows.size());
             unpack(block, vectors, rows);
           });
  return true;
}

template <class T>
bool find_eigenpairs(Reduction<T>& reduction, double* values, const Output& vectors, Team& team) {
  if constexpr (std::is_same_v<T, double>) {
    if (kManyPairs * vectors.rows > vectors.cols)
      return many_eigenpairs(reduction, values, vectors, team);
  }
  auto rows = map_of(vectors);
  if (!largest_eigenpairs(reduction.run(), values, rows, team)) return false;
  reduction.transform_back(rows);
  return true;
}

}  // namespace

bool largest_eigenpairs(const DenseView& matrix, double* values, const Output& vectors,
                        Resources resources) {
  return with_float_type(matrix.dtype, [&]<class T>(T /*type*/) {
    const Index size = matrix.rows;
    T scale = std::numeric_limits<T>::min();
    for (Index i = 0; i < size; ++i) {
      scale = std::max(scale, map_of<T>(matrix).row(i).head(i + 1).cwiseAbs().maxCoeff());
    }
    Team team(resources_for(size * size * size, resources));
    Reduction<T> reduction(matrix, scale, team);
    if (!find_eigenpairs(reduction, values, vectors, team)) return false;
    Eigen::Map<Eigen::VectorXd>(values, vectors.rows) *= scale;
    return true;
  });
}

}  // namespace eigencoder
