#include "linear/moments.hpp"

#include <cmath>
#include <memory>
#include <optional>

#include "kernels/product.hpp"
#include "kernels/transfer.hpp"

namespace eigencoder {
namespace {

// float32 holds a sum of this many products of 8-bit integers exactly.
constexpr Index kBlockRows = 256;

// A block of rows of M, and of M * basis.
template <class T>
class BlockReader {
 public:
  BlockReader(const Operand& m, const PanelMatrix<T>& basis, Index capacity)
      : m_(m), basis_(basis), block_(capacity, m.cols()), projected_(capacity, basis.cols()) {
    if (m.transposed) staging_ = PanelMatrix<T>(m.cols(), capacity);
  }

  void read(Range rows, Team& team) {
    const Index count = m_.transposed ? m_.cols() : rows.size();
    const Index step = m_.transposed ? round_up(32, kPanelWidth<T>) : 48;
    const Index work = rows.size() * m_.cols() * 8;
    team.run(ceil_div(count, step), work, [&](Index task, int /*thread*/) {
      const Range part = nth_block(task, step, count);
      if (m_.transposed) {
        load(part, rows, staging_, part.begin);
        transpose(staging_, part, {0, rows.size()}, block_);
      } else {
        load({rows.begin + part.begin, rows.begin + part.end}, {0, m_.cols()}, block_, part.begin);
      }
    });
    team.run(basis_.panels(), work * basis_.cols() / 8, [&](Index panel, int /*thread*/) {
      const Range cols = basis_.panel_cols(panel);
      multiply<T>(block_, {0, rows.size()}, {0, m_.cols()}, {basis_.at(0, cols.begin)}, cols.size(),
                  {projected_.at(0, cols.begin)});
    });
  }

  [[nodiscard]] const PanelMatrix<T>& block() const { return block_; }
  [[nodiscard]] const PanelMatrix<T>& projected() const { return projected_; }

 private:
  void load(Range rows, Range cols, PanelMatrix<T>& target, Index first_row) const {
    gather(m_.table, {rows}, cols, target, first_row);
    for (Index i = 0; m_.weights != nullptr && i < rows.size(); ++i) {
      const Vec<T> root = static_cast<T>(std::sqrt(m_.weights[rows.begin + i]));
      for (Index col = 0; col < cols.size(); col += kLanes<T>) {
        target.store(first_row + i, col, target.load(first_row + i, col) * root);
      }
    }
  }

  const Operand& m_;
  const PanelMatrix<T>& basis_;
  PanelMatrix<T> block_;
  PanelMatrix<T> projected_;
  PanelMatrix<T> staging_;
};

enum class Shape : bool { general, symmetric };

// A float64 sum of products left^T * right, stored square by square.
template <class T>
class ProductSum {
 public:
  ProductSum(Index rows, Index cols, Shape shape) : rows_(rows), cols_(cols), shape_(shape) {
    // A task runs down a few panels of the left factor, which the next tasks find in cache.
    constexpr Index kTaskRows = std::max<Index>(1, 512 / (kWidth * sizeof(T))) * kWidth;
    Index size = 0;
    for (Index part = 0; part * kTaskRows < rows; ++part) {
      for (Index col = 0; col < cols; col += kWidth) {
        Range span = nth_block(part, kTaskRows, rows);
        if (shape == Shape::symmetric) span.end = std::min(span.end, col + kWidth);
        if (span.size() <= 0) continue;
        tasks_.push_back({span, {col, std::min(col + kWidth, cols)}, size});
        size += span.size() * kWidth;
      }
    }
    sums_.resize(size);
  }

  // `upcoming` is fetched meanwhile, if one thread does all the work.
  void add(const PanelMatrix<T>& left, const PanelMatrix<T>& right, Index depth, Team& team,
           std::span<const std::byte> upcoming = {}) {
    Lookahead lookahead(upcoming, ceil_div(std::ssize(sums_), kWidth * kWidth));
    team.run(std::ssize(tasks_), depth * std::ssize(sums_), [&](Index index, int /*thread*/) {
      const Task& task = tasks_[index];
      Square<T> square;
      double* sum = sums_.data() + task.offset;
      for (Index row = task.rows.begin; row < task.rows.end; row += kWidth) {
        const Index height = std::min(kWidth, task.rows.end - row);
        const Index count = height * kWidth;
        for (Index i = 0; i < count; i += kCacheLineBytes / sizeof(double)) {
          __builtin_prefetch(sum + i, 1, 2);
        }
        if (team.size() == 1) lookahead.advance();
        if (task.cols.size() < kWidth) square.fill(0);
        const PanelPair<T> pair{left.at(0, row), right.at(0, task.cols.begin)};
        multiply_transposed<T>({&pair, 1}, depth, height, task.cols.size(), {square.data()});
        for (Index i = 0; i < count; ++i) sum[i] += square[i];
        sum += count;
      }
    });
  }

  void merge(const ProductSum& other) {
    for (std::size_t i = 0; i < sums_.size(); ++i) sums_[i] += other.sums_[i];
  }

  void write(const Output& output, Team& team) const {
    auto* out = static_cast<double*>(output.data);
    team.run(std::ssize(tasks_), 16 * rows_ * cols_, [&](Index index, int /*thread*/) {
      const Task& task = tasks_[index];
      for (Index row = task.rows.begin; row < task.rows.end; ++row) {
        const double* sum = sums_.data() + task.offset + (row - task.rows.begin) * kWidth;
        std::copy_n(sum, task.cols.size(), out + row * cols_ + task.cols.begin);
        if (shape_ == Shape::general || row >= task.cols.begin) continue;
        for (Index j = 0; j < task.cols.size(); ++j) {
          out[(task.cols.begin + j) * cols_ + row] = sum[j];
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
  std::vector<double> sums_;
};

// Reads M block by block into accumulators that make() builds, and returns their total. Each lane
// of rows has its own; with one lane, the threads share each block. The thread count sets the
// lanes, and so the last bits of the float64 sums, only where both M and the result are large.
template <class T, class Make>
auto reduce_blocks(const Operand& m, const PanelMatrix<T>& basis, Index result_size,
                   Index block_rows, Team& team, const Make& make) {
  constexpr Index kLargestSmallResult = 40'000;
  constexpr Index kMostPrivateEntries = 32'000'000;
  constexpr Index kMostLanes = 32;
  constexpr Index kBlocksPerLane = 2;
  const Index step = std::min(m.rows(), block_rows);
  const Index blocks = ceil_div(m.rows(), step);
  Index lanes = std::clamp<Index>(blocks / kBlocksPerLane, 1, kMostLanes);
  if (result_size > kLargestSmallResult) {
    const bool tall = blocks >= std::max<Index>(32, Index{8} * team.size());
    lanes = tall && result_size * team.size() <= kMostPrivateEntries ? team.size() : 1;
  }
  using Sum = decltype(make(step));
  std::vector<std::unique_ptr<Sum>> sums(lanes);
  std::vector<std::optional<BlockReader<T>>> readers(team.size());
  const auto run_lane = [&](Index lane, Team& crew, int thread) {
    if (!readers[thread]) readers[thread].emplace(m, basis, step);
    sums[lane] = std::make_unique<Sum>(make(step));
    Sum& sum = *sums[lane];
    const Range share = nth_share(lane, lanes, blocks);
    for (Index block = share.begin; block < share.end; ++block) {
      const Range rows = nth_block(block, step, m.rows());
      readers[thread]->read(rows, crew);
      sum.add(*readers[thread], rows, crew);
      team.checkpoint(thread);
    }
  };
  if (lanes == 1) {
    run_lane(0, team, 0);
  } else {
    team.run(lanes, m.rows() * (result_size + 8 * m.cols()), [&](Index lane, int thread) {
      Team alone;
      run_lane(lane, alone, thread);
    });
  }
  for (Index lane = 1; lane < lanes; ++lane) sums.front()->merge(*sums[lane]);
  return std::move(*sums.front());
}

template <class T>
struct ScatterSum {
  const Operand& m;
  ProductSum<T> product;
  ProductSum<T> sums;
  PanelMatrix<T> roots;

  void add(const BlockReader<T>& reader, Range rows, Team& team) {
    const PanelMatrix<T>& y = reader.projected().cols() > 0 ? reader.projected() : reader.block();
    if (m.transposed) return product.add(y, y, rows.size(), team);
    product.add(y, y, rows.size(), team, memory_of(m.table, {rows.end, rows.end + rows.size()}));
    for (Index i = 0; i < rows.size(); ++i) {
      *roots.at(i, 0) = m.weights ? static_cast<T>(std::sqrt(m.weights[rows.begin + i])) : 1;
    }
    sums.add(roots, y, rows.size(), team);
  }

  void merge(const ScatterSum& other) {
    product.merge(other.product);
    sums.merge(other.sums);
  }
};

// M^T times M * basis, or times `other` if that has rows.
template <class T>
struct CrossSum {
  const DenseView& other;
  ProductSum<T> product;
  PanelMatrix<T> right;

  void add(const BlockReader<T>& reader, Range rows, Team& team) {
    if (other.rows > 0) gather(other, rows, {0, other.cols}, right);
    product.add(reader.block(), other.rows > 0 ? right : reader.projected(), rows.size(), team);
  }

  void merge(const CrossSum& sum) { product.merge(sum.product); }
};

Resources resources_for(const Operand& m, Index work_per_entry, Resources granted) {
  return resources_for(m.rows() * m.cols() * (work_per_entry + 8), granted);
}

template <class T>
void narrow_product(const DenseView& matrix, const PanelMatrix<T>& basis, const Output& output,
                    Team& team) {
  constexpr Index kStep = 4 * kTileRows;
  std::vector<PanelMatrix<T>> blocks(team.size());
  team.run(
      ceil_div(matrix.rows, kStep), matrix.rows * matrix.cols * 16, [&](Index task, int thread) {
        PanelMatrix<T>& block = blocks[thread];
        if (block.rows() == 0) block = PanelMatrix<T>(kStep, basis.cols());
        const Range rows = nth_block(task, kStep, matrix.rows);
        for (Index panel = 0; panel < basis.panels(); ++panel) {
          const Range cols = basis.panel_cols(panel);
          multiply_in_place<T>(plain_rows<T>(matrix, rows.begin, 0), rows.size(), matrix.cols,
                               {basis.at(0, cols.begin)}, cols.size(), {block.at(0, cols.begin)});
        }
        unpack(block, output, rows);
      });
}

void cross_product(const Operand& m, const DenseView& basis, const DenseView& other,
                   const Output& output, Resources resources) {
  with_float_type(m.precision, [&]<class T>(T /*type*/) {
    Team team(resources_for(m, 2 * output.cols, resources));
    // Each entry serves few products, so the block had better stay in cache.
    const Index block_rows =
        std::clamp<Index>(400'000 / (m.cols() * Index{sizeof(T)}), 48, kBlockRows) / kTileRows *
        kTileRows;
    reduce_blocks(m, pack<T>(basis), output.rows * output.cols, block_rows, team,
                  [&](Index capacity) {
                    return CrossSum<T>{
                        other, {output.rows, output.cols, Shape::general}, {capacity, other.cols}};
                  })
        .product.write(output, team);
  });
}

}  // namespace

void scatter(const Operand& m, const DenseView& basis, const Output& product, const Output& sums,
             Resources resources) {
  with_float_type(m.precision, [&]<class T>(T /*type*/) {
    const Index size = product.cols;
    Team team(resources_for(m, size, resources));
    const auto total =
        reduce_blocks(m, pack<T>(basis), size * size, kBlockRows, team, [&](Index capacity) {
          return ScatterSum<T>{
              m, {size, size, Shape::symmetric}, {1, size, Shape::general}, {capacity, 1}};
        });
    total.product.write(product, team);
    total.sums.write(sums, team);
  });
}

void normal_product(const Operand& m, const DenseView& vectors, const Output& output,
                    Resources resources) {
  cross_product(m, vectors, {}, output, resources);
}

void transposed_product(const Operand& m, const DenseView& other, const Output& output,
                        Resources resources) {
  cross_product(m, {}, other, output, resources);
}

void product(const Operand& m, const DenseView& vectors, const Output& output,
             Resources resources) {
  with_float_type(m.precision, [&]<class T>(T /*type*/) {
    const Index step = std::min<Index>(m.rows(), m.transposed ? 128 : 48);
    const PanelMatrix<T> basis = pack<T>(vectors);
    Team team(resources_for(m, vectors.cols, resources));
    const Index work = m.rows() * m.cols() * (vectors.cols + 8);
    const auto* dense = std::get_if<DenseView>(m.table.parts.data());
    if (dense != nullptr && has_plain_rows<T>(*dense) && m.table.parts.size() == 1 &&
        !m.transposed && m.weights == nullptr && m.table.scaling.shift == nullptr &&
        vectors.cols <= 32) {
      return narrow_product(*dense, basis, output, team);
    }
    std::vector<std::optional<BlockReader<T>>> readers(team.size());
    team.run(ceil_div(m.rows(), step), work, [&](Index block, int thread) {
      if (!readers[thread]) readers[thread].emplace(m, basis, step);
      const Range rows = nth_block(block, step, m.rows());
      Team alone;
      readers[thread]->read(rows, alone);
      unpack(readers[thread]->projected(), output, rows);
    });
  });
}

}  // namespace eigencoder
