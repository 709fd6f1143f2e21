#include "linear/moments.hpp"

#include <cmath>
#include <optional>

#include "kernels/transfer.hpp"
#include "linear/block_sums.hpp"
#include "linear/byte_scatter.hpp"
#include "linear/pair_scatter.hpp"
#include "linear/strip_scatter.hpp"

namespace eigencoder {
namespace {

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

template <class T, class MakeSum>
auto reduce_rows(const Operand& m, const DenseView& basis, Index result_size, Index block_rows,
                 Team& team, const MakeSum& make_sum) {
  const PanelMatrix<T> packed = pack<T>(basis);
  return reduce_blocks(
      m.rows(), m.cols(), result_size, block_rows, team,
      [&](Index capacity) { return BlockReader<T>(m, packed, capacity); }, make_sum);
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
        std::clamp<Index>(400'000 / (m.cols() * Index{sizeof(T)}), 48, kBlockDepth) / kTileRows *
        kTileRows;
    reduce_rows<T>(m, basis, output.rows * output.cols, block_rows, team, [&](Index capacity) {
      return CrossSum<T>{other, {output.rows, output.cols, Shape::general}, {capacity, other.cols}};
    }).product.write(output, team);
  });
}

// The vector multiply-adds for each row below which skipping zeros beats the tile, if that runs at
// `rate` times its usual speed.
double budget_for_skipping(const Operand& m, double rate) {
  // Setting up and putting the result in order take as long as the tile needs for this many rows.
  constexpr double kFixedRows = 128;
  const Index dense = with_float_type(m.precision, [&]<class T>(T /*type*/) {
    return m.cols() * (m.cols() + kPanelWidth<T>) / 2 / kLanes<T>;
  });
  return static_cast<double>(dense) * (1 / rate - kFixedRows / static_cast<double>(m.rows()));
}

}  // namespace

void scatter(const Operand& m, const DenseView& basis, const Output& product, const Output& sums,
             Resources resources) {
  const Index size = product.cols;
  resources = resources_for(m, size, resources);
  if (basis.rows == 0) {
    const bool bytes = is_shifted_bytes(m);
    const double budget = budget_for_skipping(m, bytes ? byte_product_rate() : 1);
    const double pairs = pair_scatter_cost(m);
    const std::vector<Index> order = order_for_strips(m, std::min(budget, pairs));
    if (!order.empty()) return strip_scatter(m, order, product, sums, resources);
    if (pairs < budget) return pair_scatter(m, product, sums, resources);
    if (bytes) return byte_scatter(m.table, product, sums, resources);
  }
  with_float_type(m.precision, [&]<class T>(T /*type*/) {
    Team team(resources);
    const auto total =
        reduce_rows<T>(m, basis, size * size, kBlockDepth, team, [&](Index capacity) {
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
