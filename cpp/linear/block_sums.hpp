// Float64 sums of products over the blocks of a tall matrix.
#pragma once

#include <memory>
#include <optional>

#include "kernels/product.hpp"
#include "kernels/views.hpp"
#include "runtime/scratch.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// In words. float32 holds a sum of this many products of 8-bit integers exactly.
inline constexpr Index kBlockDepth = 256;

enum class Shape : bool { general, symmetric };

// A float64 sum of products left^T * right, stored square by square.
template <class T>
class ProductSum {
 public:
  ProductSum(Index rows, Index cols, Shape shape) : rows_(rows), cols_(cols), shape_(shape) {
    // A task runs down a few panels of the left factor, which the next tasks find in cache.
    constexpr Index kTaskRows = std::max<Index>(1, 512 / (kWidth * sizeof(T))) * kWidth;
    for (Index part = 0; part * kTaskRows < rows; ++part) {
      for (Index col = 0; col < cols; col += kWidth) {
        Range span = nth_block(part, kTaskRows, rows);
        if (shape == Shape::symmetric) span.end = std::min(span.end, col + kWidth);
        if (span.size() <= 0) continue;
        tasks_.push_back({span, {col, std::min(col + kWidth, cols)}, size_});
        size_ += span.size() * kWidth;
      }
    }
    sums_ = Scratch<double>(size_);
    std::fill_n(sums_.data(), size_, 0.0);
  }

  // `upcoming` is fetched meanwhile, if one thread does all the work.
  void add(const PanelMatrix<T>& left, const PanelMatrix<T>& right, Index depth, Team& team,
           std::span<const std::byte> upcoming = {}) {
    Lookahead lookahead(upcoming, ceil_div(size_, kWidth * kWidth));
    team.run(std::ssize(tasks_), depth * size_, [&](Index index, int /*thread*/) {
      const Task& task = tasks_[index];
      Square<SumOf<T>> square;
      double* sum = sums_.data() + task.offset;
      for (Index row = task.rows.begin; row < task.rows.end; row += kWidth) {
        const Index height = std::min(kWidth, task.rows.end - row);
        const Index count = height * kWidth;
        for (Index i = 0; i < count; i += kCacheLineBytes / sizeof(double)) {
          __builtin_prefetch(sum + i, 1, 2);
        }
        if (team.size() == 1) lookahead.advance();
        // A square on the diagonal leaves out its lower left quarter.
        const bool diagonal = shape_ == Shape::symmetric && row == task.cols.begin;
        const Index upper = diagonal ? std::min(height, kWidth / 2) : height;
        if (task.cols.size() < kWidth || diagonal) square.fill(0);
        const auto multiply_from = [&](Index corner, Index rows) {
          const PanelPair<T> pair{left.at(0, row + corner), right.at(0, task.cols.begin + corner)};
          multiply_transposed<T>({&pair, 1}, depth, rows, task.cols.size() - corner,
                                 {square.data() + corner * (kWidth + 1)});
        };
        multiply_from(0, upper);
        if (upper < height) multiply_from(upper, height - upper);
        for (Index i = 0; i < count; ++i) sum[i] += square[i];
        sum += count;
      }
    });
  }

  void merge(const ProductSum& other) {
    for (Index i = 0; i < size_; ++i) sums_.data()[i] += other.sums_.data()[i];
  }

  void write(const Output& output, Team& team) const {
    write(output, team, [](Index /*row*/, Index /*col*/, double sum) { return sum; });
  }

  // Writes finish(row, col, sum) for each entry. A symmetric result is mirrored after that.
  template <class Finish>
  void write(const Output& output, Team& team, const Finish& finish) const {
    auto* out = static_cast<double*>(output.data);
    team.run(std::ssize(tasks_), 16 * rows_ * cols_, [&](Index index, int /*thread*/) {
      const Task& task = tasks_[index];
      for (Index row = task.rows.begin; row < task.rows.end; ++row) {
        const double* sum = sums_.data() + task.offset + (row - task.rows.begin) * kWidth;
        double* entries = out + row * cols_ + task.cols.begin;
        const Index first =
            shape_ == Shape::general ? 0 : std::max<Index>(0, row - task.cols.begin);
        for (Index j = first; j < task.cols.size(); ++j) {
          entries[j] = finish(row, task.cols.begin + j, sum[j]);
        }
        if (shape_ == Shape::general) continue;
        for (Index j = first; j < task.cols.size(); ++j) {
          out[(task.cols.begin + j) * cols_ + row] = entries[j];
        }
      }
    });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;

  struct Task {
    Range rows;
    Range cols;
    Index offset;
  };

  Index rows_;
  Index cols_;
  Shape shape_;
  std::vector<Task> tasks_;
  Index size_ = 0;
  Scratch<double> sums_;
};

// Writes entry(i, j) of a symmetric matrix to `product`, and entry(i, -1) to `sums`.
template <class Entry>
void write_scatter(const Output& product, const Output& sums, Team& team, const Entry& entry) {
  constexpr Index kSide = 32;  // a square and its mirror image stay in cache
  const Index size = product.cols;
  auto* out = static_cast<double*>(product.data);
  team.run(ceil_div(size, kSide), 32 * size * size, [&](Index task, int /*thread*/) {
    const Range rows = nth_block(task, kSide, size);
    for (Index first = 0; first < rows.end; first += kSide) {
      for (Index i = rows.begin; i < rows.end; ++i) {
        for (Index j = first; j < std::min(first + kSide, i + 1); ++j) {
          out[i * size + j] = out[j * size + i] = entry(i, j);
        }
      }
    }
    for (Index i = rows.begin; i < rows.end; ++i) static_cast<double*>(sums.data)[i] = entry(i, -1);
  });
}

// Reads a matrix block by block into accumulators, and returns their total. Both makers take a
// block's height. Each lane of rows has its own accumulator; with one lane, the threads share each
// block. The thread count sets the lanes, and so the last bits of the float64 sums, only where both
// the matrix and the result are large.
template <class MakeReader, class MakeSum>
auto reduce_blocks(Index height, Index width, Index result_size, Index block_rows, Team& team,
                   const MakeReader& make_reader, const MakeSum& make_sum) {
  constexpr Index kLargestSmallResult = 40'000;
  constexpr Index kMostPrivateEntries = 32'000'000;
  constexpr Index kMostLanes = 32;
  constexpr Index kBlocksPerLane = 2;
  const Index step = std::min(height, block_rows);
  const Index blocks = ceil_div(height, step);
  Index lanes = std::clamp<Index>(blocks / kBlocksPerLane, 1, kMostLanes);
  if (result_size > kLargestSmallResult) {
    const bool tall = blocks >= std::max<Index>(32, Index{8} * team.size());
    lanes = tall && result_size * team.size() <= kMostPrivateEntries ? team.size() : 1;
  }
  using Sum = decltype(make_sum(step));
  std::vector<std::unique_ptr<Sum>> sums(lanes);
  std::vector<std::optional<decltype(make_reader(step))>> readers(team.size());
  const auto run_lane = [&](Index lane, Team& crew, int thread) {
    if (!readers[thread]) readers[thread].emplace(make_reader(step));
    sums[lane] = std::make_unique<Sum>(make_sum(step));
    Sum& sum = *sums[lane];
    const Range share = nth_share(lane, lanes, blocks);
    for (Index block = share.begin; block < share.end; ++block) {
      const Range rows = nth_block(block, step, height);
      readers[thread]->read(rows, crew);
      sum.add(*readers[thread], rows, crew);
      team.checkpoint(thread);
    }
  };
  if (lanes == 1) {
    run_lane(0, team, 0);
  } else {
    team.run(lanes, height * (result_size + 8 * width), [&](Index lane, int thread) {
      Team alone;
      run_lane(lane, alone, thread);
    });
  }
  for (Index lane = 1; lane < lanes; ++lane) sums.front()->merge(*sums[lane]);
  return std::move(*sums.front());
}

}  // namespace eigencoder
