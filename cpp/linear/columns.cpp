#include "linear/columns.hpp"

#include <limits>

#include "kernels/transfer.hpp"

namespace eigencoder {
namespace {

using Doubles = Vec<double>;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Totals = std::array<Doubles, kColumnSums>;

// The usual case, at a third of the cost. A gap shows as NaN in the sum.
Totals plain_totals(const double* entry, Index rows, Doubles centre) {
  Totals total{static_cast<double>(rows), 0.0, 0.0, kInfinity, -kInfinity, 0.0};
  for (Index row = 0; row < rows; ++row, entry += kPanelWidth<double>) {
    const Doubles x = Doubles::load(entry);
    const Doubles deviation = x - centre;
    total[kSum] = total[kSum] + deviation;
    total[kSquares] = fma(deviation, deviation, total[kSquares]);
    total[kLowest] = min(total[kLowest], x);
    total[kHighest] = max(total[kHighest], x);
  }
  return total;
}

Totals general_totals(const double* entry, Index rows, Doubles centre, const double* weights) {
  Totals total{0.0, 0.0, 0.0, kInfinity, -kInfinity, 0.0};
  for (Index row = 0; row < rows; ++row, entry += kPanelWidth<double>) {
    const double weight = weights != nullptr ? weights[row] : 1.0;
    const Doubles x = Doubles::load(entry);
    const Doubles present = is_number(x);
    const Doubles deviation = present & (x - centre);
    const Doubles weighted = deviation * weight;
    total[kWeight] = total[kWeight] + (present & weight);
    total[kSum] = total[kSum] + weighted;
    total[kSquares] = fma(weighted, deviation, total[kSquares]);
    total[kGaps] = total[kGaps] + select(present, 0.0, 1.0);
    if (weight > 0) {
      total[kLowest] = select(x < total[kLowest], x, total[kLowest]);
      total[kHighest] = select(total[kHighest] < x, x, total[kHighest]);
    }
  }
  return total;
}

void add_block(const PanelMatrix<double>& block, Index rows, const double* weights,
               const PanelMatrix<double>& origin, Index first_col, Index cols,
               PanelMatrix<double>& sums, std::span<const std::byte> upcoming) {
  Lookahead lookahead(upcoming, ceil_div(cols, kLanes<double>));
  for (Index col = 0; col < cols; col += kLanes<double>) {
    lookahead.advance();
    const Doubles centre = origin.load(0, first_col + col);
    Totals total = plain_totals(block.at(0, col), rows, centre);
    if (weights != nullptr || std::isnan(sum(total[kSum]))) {
      total = general_totals(block.at(0, col), rows, centre, weights);
    }
    for (Index kind = 0; kind < kColumnSums; ++kind) {
      const Doubles earlier = sums.load(kind, col);
      sums.store(kind, col,
                 kind == kLowest    ? min(earlier, total[kind])
                 : kind == kHighest ? max(earlier, total[kind])
                                    : earlier + total[kind]);
    }
  }
}

}  // namespace

void column_sums(const Table& table, const double* weights, const double* origin, double* result,
                 Resources resources) {
  constexpr Index kSlabCols = 1024;
  constexpr Index kBlockEntries = 16384;
  constexpr Index kMostLanes = 16;
  const Index slabs = ceil_div(table.cols, kSlabCols);
  const Index width = std::min(table.cols, kSlabCols);
  const Index step = std::min({table.rows, kBlockEntries / width, Index{64}});
  const Index lanes = std::clamp<Index>(table.rows / (8 * step), 1, ceil_div(kMostLanes, slabs));
  const PanelMatrix<double> centres = pack<double>(
      {reinterpret_cast<const std::byte*>(origin), Dtype::f64, 1, table.cols, 0, sizeof(double)});

  std::vector<PanelMatrix<double>> sums(slabs * lanes);
  const Index work = table.rows * table.cols * 24;
  Team team(resources_for(work, resources));
  team.run(slabs * lanes, work, [&](Index task, int thread) {
    const Range cols = nth_block(task / lanes, kSlabCols, table.cols);
    const Range share = nth_share(task % lanes, lanes, table.rows);
    PanelMatrix<double> block(step, width);
    PanelMatrix<double>& sum = sums[task] = PanelMatrix<double>(kColumnSums, width);
    for (Index col = 0; col < width; col += kLanes<double>) {
      sum.store(kLowest, col, kInfinity);
      sum.store(kHighest, col, -kInfinity);
    }
    for (Index first = share.begin; first < share.end; first += step) {
      const Range rows{first, std::min(first + step, share.end)};
      gather(table, {rows}, cols, block);
      add_block(block, rows.size(), weights != nullptr ? weights + first : nullptr, centres,
                cols.begin, cols.size(), sum,
                slabs == 1 ? memory_of(table, {rows.end, rows.end + step})
                           : std::span<const std::byte>{});
      team.checkpoint(thread);
    }
  });

  for (Index kind = 0; kind < kColumnSums; ++kind) {
    for (Index col = 0; col < table.cols; ++col) {
      const auto part = [&](Index lane) {
        return *sums[col / kSlabCols * lanes + lane].at(kind, col % kSlabCols);
      };
      double total = part(0);
      for (Index lane = 1; lane < lanes; ++lane) {
        total = kind == kLowest    ? std::min(total, part(lane))
                : kind == kHighest ? std::max(total, part(lane))
                                   : total + part(lane);
      }
      result[kind * table.cols + col] = total;
    }
  }
}

}  // namespace eigencoder
