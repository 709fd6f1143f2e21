// A threaded reduction of a symmetric matrix to tridiagonal form.
#pragma once

#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "linear/reflections.hpp"
#include "linear/tridiagonal.hpp"

namespace eigencoder {

// The order in which to hold a matrix, which is then reduced from its last row up. Rows in large
// units go before those in small ones, whose eigenvalues they would otherwise drown. Rows of zeros,
// as from constant columns, go first of all, where they cost nothing.
template <class Matrix>
std::vector<Index> order_of_rows(const Matrix& matrix) {
  constexpr int kBitsPerGrade = 6;  // so that most matrices keep their order, and copy quickly
  const Index size = matrix.rows();
  const auto exponent = [](double entry) {
    int power = 0;
    std::frexp(std::abs(entry) + std::numeric_limits<double>::min(), &power);
    return power;
  };
  const int top = exponent(matrix.diagonal().cwiseAbs().maxCoeff());
  std::vector<int> grades(size);
  for (Index i = 0; i < size; ++i) {
    const bool empty = matrix(i, i) == 0 && matrix.row(i).head(i).isZero(0) &&
                       matrix.col(i).tail(size - i).isZero(0);
    grades[i] = empty ? 1 : (exponent(matrix(i, i)) - top) / kBitsPerGrade;
  }
  std::vector<Index> order(size);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](Index i) { return std::pair(grades[i], i); });
  return order;
}

// Householder reflections from the last row up. Each reflector replaces the row it cleared, and
// changes the rows above by a matrix of rank two. While those rows fit in cache, the change is made
// in the pass that multiplies them by the next reflector. Otherwise writing them back would cost
// too much, so a batch of changes is made as one product.
template <class T>
class Reduction {
 public:
  Reduction(const DenseView& matrix, Team& team)
      : size_(matrix.rows),
        remaining_(size_),
        stride_(round_up(size_, 16) + 16),
        rows_(size_),
        vectors_((2 * kBatch + kMostTasks) * stride_),
        strengths_(size_),
        result_{Eigen::VectorXd(size_), Eigen::VectorXd::Zero(size_)} {
    with_float_type(matrix.dtype,
                    [&]<class Source>(Source /*type*/) { load(map_of<Source>(matrix), team); });
  }

  [[nodiscard]] bool is_finite() const { return std::isfinite(squares_); }
  // The matrix is reduced in units of this.
  [[nodiscard]] double unit() const { return unit_; }
  // The number of rows, at the top, that are not yet reduced.
  [[nodiscard]] Index remaining() const { return remaining_; }

  void reduce_until(Index remaining, Team& team) {
    while (remaining_ > remaining) reduce_row(--remaining_, team);
  }

  // The reduced rows. The first coupling joins them to the others.
  [[nodiscard]] Tridiagonal reduced() const {
    const Index count = size_ - remaining_;
    return {result_.diagonal.tail(count), result_.coupling.tail(count)};
  }

  // No eigenvalue of the remaining block is further above their mean than the root of their summed
  // squared deviations. Reflections keep both sums, so the reduced rows tell what is left of them.
  [[nodiscard]] double ceiling_of_remaining() const {
    const Tridiagonal done = reduced();
    const double trace = trace_ - done.diagonal.sum();
    const double mean = trace / static_cast<double>(remaining_);
    const double squares = squares_ - done.diagonal.squaredNorm() - 2 * done.coupling.squaredNorm();
    const double rounding = 64 * std::numeric_limits<T>::epsilon() * squares_;
    return mean + std::sqrt(std::max(squares - mean * trace, 0.0) + rounding);
  }

  // Turns eigenvectors of the reduced matrix into those of the original.
  void transform_back(const Output& vectors, Team& team) const {
    Reflections<T>(rows_, strengths_, remaining_).apply(map_of(vectors), order_, team);
  }

 private:
  static constexpr Index kBatch = 16;
  static constexpr Index kMostTasks = 16;
  static constexpr Index kSide = kDiagonalSide<T>;
  static constexpr Index kCachedBytes = 4 << 20;

  template <class Matrix>
  void load(const Matrix& matrix, Team& team) {
    using Source = typename Matrix::Scalar;
    Source largest = std::numeric_limits<Source>::min();
    for (Index i = 0; i < size_; ++i) {
      largest = std::max(largest, matrix.row(i).head(i + 1).cwiseAbs().maxCoeff());
    }
    unit_ = std::ldexp(1.0, std::ilogb(std::min(largest, std::numeric_limits<Source>::max() / 4)));
    const T factor = static_cast<T>(1 / unit_);

    order_ = order_of_rows(matrix);
    const bool in_order = std::ranges::is_sorted(order_);

    const Index tasks = tasks_for(size_);
    std::array<double, kMostTasks> squares{};
    team.run(tasks, 8 * size_ * size_, [&](Index task, int /*thread*/) {
      const Range share = nth_area(task, tasks, rows_.size());
      for (Index i = share.begin; i < share.end; ++i) {
        T* row = rows_.row(i);
        const Index count = i < size_ ? i + 1 : 0;
        std::fill(row + count, row + rows_.stride(i), T{0});
        if (count == 0) continue;
        if (in_order) {
          for (Index j = 0; j < count; ++j) row[j] = static_cast<T>(matrix(i, j)) * factor;
        } else {
          for (Index j = 0; j < count; ++j) {
            const auto [left, below] = std::minmax(order_[i], order_[j]);
            row[j] = static_cast<T>(matrix(below, left)) * factor;
          }
        }
        squares[task] += 2.0 * dot(row, row, round_up(count, kSide)) - double{row[i]} * row[i];
        for (Index j = i - i % kSide; j < i; ++j) rows_.row(j)[i] = row[j];
      }
    });
    squares_ = std::accumulate(squares.begin(), squares.end(), 0.0);
    for (Index i = 0; i < size_; ++i) trace_ += rows_.row(i)[i];
  }

  static Index tasks_for(Index size) {
    return size < 160 ? 1 : std::min(2 * ceil_div(size, 512), kMostTasks);
  }

  // Rows that hold equal areas of the triangle. Every pass is cut so, which lets threads keep
  // theirs.
  static Range nth_area(Index task, Index tasks, Index size) {
    const auto boundary = [&](Index index) {
      if (index == 0 || index == tasks) return index == 0 ? 0 : size;
      const double share = std::sqrt(static_cast<double>(index) / static_cast<double>(tasks));
      return std::lround(share * static_cast<double>(size) / kSide) * kSide;
    };
    return {boundary(task), boundary(task + 1)};
  }

  // Calls body(task, rows). In every other pass each thread takes its tasks backwards, and so
  // starts with what the last pass left in cache.
  template <class Body>
  void pass(Index size, Index work, Team& team, const Body& body) {
    const Index tasks = tasks_for(size);
    const Index each = tasks % team.size() == 0 ? tasks / team.size() : 1;
    backwards_ = !backwards_;
    team.run(tasks, work, [&](Index turn, int /*thread*/) {
      const Index task = backwards_ ? turn + each - 1 - 2 * (turn % each) : turn;
      body(task, nth_area(task, tasks, size));
    });
  }

  RankTwo<T> change(Index index) {
    T* v = vectors_.data() + 2 * index * stride_;
    return {v, v + stride_};
  }
  T* partial_product(Index task) { return vectors_.data() + (2 * kBatch + task) * stride_; }

  void reduce_row(Index i, Team& team) {
    T* row = rows_.row(i);
    for (Index j = 0; j < waiting_; ++j) {
      const RankTwo<T> waiting = change(j);
      waiting.subtract(waiting.w[i], waiting.v[i], row, round_up(i + 1, kSide));
      waiting.v[i] = waiting.w[i] = 0;
    }
    result_.diagonal[i] = row[i];
    std::fill(row + i, row + std::max(round_up(i, kSide), i + Triangle<T>::kSpare), T{0});
    if (i == 0) return;
    result_.coupling[i] = make_reflector(i);
    if (strengths_[i] == 0) return;
    const bool cached = i * i * Index{sizeof(T)} / 2 <= kCachedBytes;
    if (waiting_ == kBatch || (cached && waiting_ > 1)) make_changes(i, team);
    if (cached && waiting_ == 1) {
      queue_change<true>(i, team);
    } else {
      queue_change<false>(i, team);
    }
  }

  // Makes the reflector that clears row i up to its last entry, and returns that entry.
  T make_reflector(Index i) {
    T* v = rows_.row(i);
    const Index length = round_up(i, kSide);
    const T last = std::exchange(v[i - 1], 0);
    const T others = dot(v, v, length);
    if (others < std::numeric_limits<T>::min() / std::numeric_limits<T>::epsilon()) return last;
    const T remaining = -std::copysign(std::sqrt(others + last * last), last);
    strengths_[i] = (remaining - last) / remaining;
    const Vec<T> factor = 1 / (last - remaining);
    for (Index col = 0; col < length; col += kLanes<T>) {
      (Vec<T>::load(v + col) * factor).store(v + col);
    }
    v[i - 1] = 1;
    return remaining;
  }

  // Finds what reflector i does to the rows above it. If `Changes`, also makes the waiting change.
  template <bool Changes>
  void queue_change(Index i, Team& team) {
    const T* x = rows_.row(i);
    const Index length = round_up(i, kSide);
    const Index tasks = tasks_for(i);
    if (Changes) {
      waiting_ = 0;
      // The pass writes whole groups of rows, and the last group may hold the reflector.
      std::copy_n(x, length, change(1).v);
      x = change(1).v;
    }
    pass(i, 4 * i * i, team, [&](Index task, Range share) {
      T* y = partial_product(task);
      std::fill_n(y, length, T{0});
      rows_.template multiply<Changes>(share, backwards_, change(0), x, y);
      const Range earlier = Changes ? Range{} : nth_share(task, tasks, waiting_);
      for (Index j = earlier.begin; j < earlier.end; ++j) {
        const RankTwo<T> old = change(j);
        old.subtract(dot(old.w, x, length), dot(old.v, x, length), y, length);
      }
    });

    const auto [v, w] = change(waiting_++);
    const T* y = partial_product(0);
    const T strength = strengths_[i];
    for (Index col = 0; col < length; col += kLanes<T>) {
      Vec<T> total = Vec<T>::load(y + col);
      for (Index task = 1; task < tasks; ++task) {
        total = total + Vec<T>::load(y + task * stride_ + col);
      }
      (total * strength).store(w + col);
      Vec<T>::load(x + col).store(v + col);
    }
    const Vec<T> along = -strength / 2 * dot(w, v, length);
    for (Index col = 0; col < length; col += kLanes<T>) {
      fma(along, Vec<T>::load(v + col), Vec<T>::load(w + col)).store(w + col);
    }
    for (Index col = length - kSide; col < length; col += kLanes<T>) {
      (Vec<T>::first_lanes(i - col) & Vec<T>::load(w + col)).store(w + col);
    }
  }

  void make_changes(Index size, Team& team) {
    constexpr Index kWidth = kPanelWidth<T>;
    const Index depth = 2 * std::exchange(waiting_, 0);
    PanelMatrix<T> left(depth, size, Contents::unset);
    PanelMatrix<T> right(depth, size, Contents::unset);
    for_each_vector<T>({0, depth}, {0, size}, [&](Index j, Index col) {
      const Vec<T> part = Vec<T>::load(vectors_.data() + j * stride_ + col);
      left.store(j, col, part);
      right.store(j % 2 == 0 ? j + 1 : j - 1, col, -part);
    });
    pass(size, kBatch * size * size, team, [&](Index /*task*/, Range share) {
      for (Index band = ceil_div(share.begin, kWidth); band * kWidth < share.end; ++band) {
        const Range rows = nth_block(band, kWidth, size);
        for (Index col = 0; col < rows.end; col += kWidth) {
          const PanelPair<T> pair{left.at(0, rows.begin), right.at(0, col)};
          multiply_transposed<T>({&pair, 1}, depth, rows.size(), std::min(kWidth, rows.end - col),
                                 {rows_.row(rows.begin) + col, rows_.stride(rows.begin)},
                                 Write::add);
        }
      }
    });
  }

  Index size_;
  Index remaining_;
  Index waiting_ = 0;  // changes not yet made to the remaining rows
  bool backwards_ = false;
  Index stride_;
  Triangle<T> rows_;
  Scratch<T> vectors_;        // each change's v and w, then each task's part of a product
  std::vector<Index> order_;  // where each row is in the caller's matrix
  std::vector<T> strengths_;
  Tridiagonal result_;
  double unit_ = 1;
  double trace_ = 0;
  double squares_ = 0;
};

}  // namespace eigencoder
