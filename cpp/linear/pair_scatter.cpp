// The roots of the weights go in front as one more column, whose products are the sums.
#include "linear/pair_scatter.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "linear/block_sums.hpp"

namespace eigencoder {
namespace {

struct Entry {
  Index place;
  double value;
};

// A shift leaves these no zeros.
std::vector<Index> shifted_columns(const Table& table) {
  std::vector<Index> shifted;
  for (Index col = 0; table.scaling.shift != nullptr && col < table.cols; ++col) {
    if (table.scaling.shift[col] != 0) shifted.push_back(col);
  }
  return shifted;
}

// The entries of a row of M, in ascending places.
class EntryReader {
 public:
  explicit EntryReader(const Operand& m)
      : m_(m), shifted_(shifted_columns(m.table)), entries_(m.cols() + 1) {}

  void read(Range /*rows*/, Team& /*team*/) {}  // each row is read as it is used

  std::span<const Entry> entries(Index row) {
    const auto& matrix = std::get<SparseView>(m_.table.parts.front());
    const double root = m_.weights != nullptr ? std::sqrt(m_.weights[row]) : 1;
    Entry* end = entries_.data();
    *end++ = {0, root};
    Index stored = matrix.row_starts[row];
    const Index stored_end = matrix.row_starts[row + 1];
    const auto copy_before = [&](Index col) {
      for (; stored < stored_end && matrix.columns[stored] < col; ++stored) {
        *end++ = {matrix.columns[stored] + Index{1}, matrix.values[stored] * root};
      }
    };
    for (const Index col : shifted_) {
      copy_before(col);
      const bool present = stored < stored_end && matrix.columns[stored] == col;
      const double value = present ? matrix.values[stored++] : 0;
      *end++ = {col + 1, (value - m_.table.scaling.shift[col]) * root};
    }
    copy_before(matrix.cols);
    return {entries_.data(), end};
  }

 private:
  const Operand& m_;
  std::vector<Index> shifted_;
  std::vector<Entry> entries_;
};

// A lower triangle. Each line has short sums of its own, so that rounding does not pile up.
class PairSums {
 public:
  explicit PairSums(Index size) : terms_(size), recent_(offset(size)), earlier_(offset(size)) {}

  void add(EntryReader& reader, Range rows, Team& /*team*/) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      const std::span<const Entry> entries = reader.entries(row);
      for (Index i = 0; i < std::ssize(entries); ++i) {
        const auto [place, value] = entries[i];
        double* line = recent_.data() + offset(place);
        for (const Entry& other : entries.first(i + 1)) line[other.place] += value * other.value;
        if (++terms_[place] == kBlockDepth) settle(place);
      }
    }
  }

  void merge(const PairSums& other) {
    for (Index i = 0; i < std::ssize(earlier_); ++i) {
      earlier_[i] += other.earlier_[i] + other.recent_[i];
    }
  }

  [[nodiscard]] double at(Index first, Index second) const {
    const Index i = offset(std::max(first, second)) + std::min(first, second);
    return earlier_[i] + recent_[i];
  }

 private:
  static Index offset(Index line) { return line * (line + 1) / 2; }

  void settle(Index line) {
    terms_[line] = 0;
    for (Index i = offset(line); i < offset(line + 1); ++i) {
      earlier_[i] += std::exchange(recent_[i], 0.0);
    }
  }

  std::vector<Index> terms_;
  std::vector<double> recent_;
  std::vector<double> earlier_;
};

}  // namespace

double pair_scatter_cost(const Operand& m) {
  // The sums of a wider matrix lie further out in the caches.
  const double per_pair = std::min(4 + static_cast<double>(m.cols()) / 128, 16.0);
  constexpr double kPerEntry = 20;
  const auto* matrix = std::get_if<SparseView>(m.table.parts.data());
  if (matrix == nullptr || m.table.parts.size() > 1 || m.transposed ||
      m.table.scaling.factor != nullptr) {
    return std::numeric_limits<double>::infinity();
  }
  const Index shifted = std::ssize(shifted_columns(m.table));
  double cost = 0;
  for (Index row = 0; row < matrix->rows; ++row) {
    // Shifted columns are mostly those that are stored anyway.
    const Index stored = matrix->row_starts[row + 1] - matrix->row_starts[row];
    const auto entries = static_cast<double>(std::max(stored, shifted) + 1);
    cost += entries * (entries / 2 * per_pair + kPerEntry);
  }
  return cost / static_cast<double>(matrix->rows);
}

void pair_scatter(const Operand& m, const Output& product, const Output& sums,
                  Resources resources) {
  const Index size = m.cols();
  Team team(resources);
  const PairSums total = reduce_blocks(
      m.rows(), size, size * size, kBlockDepth, team,
      [&](Index /*capacity*/) { return EntryReader(m); },
      [&](Index /*capacity*/) { return PairSums(size + 1); });
  write_scatter(product, sums, team, [&](Index i, Index j) { return total.at(i + 1, j + 1); });
}

}  // namespace eigencoder
