// Each column's non-zeros multiply the rows of a dense strip of fuller columns, so a pair of
// columns costs as many products as the emptier one has non-zeros. The roots of the weights go in
// front as one more column, whose products are the sums.
#include "linear/strip_scatter.hpp"

#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/transfer.hpp"
#include "linear/block_sums.hpp"

namespace eigencoder {
namespace {

// A bit for each row of a band.
using Mask = std::uint64_t;
constexpr Index kBandRows = 64;
// Every product loads its own vector, so a band of a strip must stay in the first-level cache.
constexpr Index kStripVectors = std::min<Index>(8, 16'384 / (kBandRows * sizeof(Vec<float>)));
template <class T>
constexpr Index kStripWidth = kStripVectors * kLanes<T>;

// Calls body(row, n) for the nth row of a mask.
template <class Body>
[[gnu::always_inline]] inline void for_each_row(Mask mask, const Body& body) {
  for (Index n = 0; mask != 0; mask &= mask - 1, ++n) body(Index{std::countr_zero(mask)}, n);
}

// Where each column of a panel is not zero, among its first `rows` rows.
template <class T>
std::array<Mask, kPanelWidth<T>> nonzero_masks(const T* panel, Index rows) {
  using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
  using Lanes [[gnu::vector_size(sizeof(Vec<T>))]] = T;
  using BitLanes [[gnu::vector_size(sizeof(Vec<T>))]] = Bits;
  constexpr Index kBits = 8 * sizeof(Bits);
  std::array<Mask, kPanelWidth<T>> masks{};
  for (Index first = 0; first < rows; first += kBits) {
    BitLanes bits[kTileVectors] = {};
    for (Index row = std::min(rows, first + kBits) - 1; row >= first; --row) {
      for (Index v = 0; v < kTileVectors; ++v) {
        Lanes values;
        std::memcpy(&values, panel + row * kPanelWidth<T> + v * kLanes<T>, sizeof values);
        bits[v] += bits[v] - BitLanes(values != 0);  // true is -1
      }
    }
    for (Index j = 0; j < kPanelWidth<T>; ++j) {
      masks[j] |= Mask{bits[j / kLanes<T>][j % kLanes<T>]} << static_cast<Mask>(first);
    }
  }
  return masks;
}

// The non-zeros of some rows, column by column.
template <class T>
class Band {
 public:
  explicit Band(Index cols) : masks_(cols), values_(cols * kStride) {}

  [[nodiscard]] Mask mask(Index col) const { return masks_[col]; }
  [[nodiscard]] const T* values(Index col) const { return values_.data() + col * kStride; }

  template <class Value>
  void set(Index col, Mask mask, const Value& value_in_row) {
    masks_[col] = mask;
    T* values = values_.data() + col * kStride;
    for_each_row(mask, [&](Index row, Index n) { values[n] = value_in_row(row); });
  }

  // Writes the columns with their zeros, as the rows of a strip.
  void expand(Range cols, T* strip) const {
    std::fill_n(strip, kBandRows * kStripWidth<T>, T{0});
    for (Index j = 0; j < cols.size(); ++j) {
      const T* column = values(cols.begin + j);
      for_each_row(mask(cols.begin + j),
                   [&](Index row, Index n) { strip[row * kStripWidth<T> + j] = column[n]; });
    }
  }

 private:
  // An odd number of cache lines spreads the columns' first entries over the cache.
  static constexpr Index kStride = kBandRows + kCacheLineBytes / sizeof(T);

  std::vector<Mask> masks_;
  Scratch<T> values_;
};

// A block of rows of M, with column j at places[j] and the roots of the weights at 0.
template <class T>
class BandReader {
 public:
  BandReader(const Operand& m, const std::vector<Index>& places) : m_(m), places_(places) {}

  void read(Range rows, Team& team) {
    const Index count = ceil_div(rows.size(), kBandRows);
    while (std::ssize(bands_) < count) bands_.emplace_back(m_.cols() + 1);
    filled_ = std::span(bands_).first(count);
    const auto rows_of = [&](Index band) {
      return RowSelection{rows}.slice(nth_block(band, kBandRows, rows.size()));
    };
    for (Index band = 0; band < count; ++band) {
      const RowSelection own = rows_of(band);
      bands_[band].set(0, ~Mask{0} >> static_cast<Mask>(kBandRows - own.size()), [&](Index row) {
        return m_.weights ? static_cast<T>(std::sqrt(m_.weights[own[row]])) : 1;
      });
    }
    staging_.resize(team.size());
    const Index parts = ceil_div(m_.cols(), kTaskCols);
    team.run(count * parts, rows.size() * m_.cols() * 16, [&](Index task, int thread) {
      PanelMatrix<T>& staging = staging_[thread];
      if (staging.rows() == 0) staging = PanelMatrix<T>(kBandRows, kTaskCols);
      read_part(rows_of(task / parts), nth_block(task % parts, kTaskCols, m_.cols()), staging,
                bands_[task / parts]);
    });
  }

  [[nodiscard]] std::span<const Band<T>> bands() const { return filled_; }

 private:
  static constexpr Index kTaskCols = 256;
  static constexpr Index kWidth = kPanelWidth<T>;

  void read_part(RowSelection rows, Range cols, PanelMatrix<T>& staging, Band<T>& band) const {
    gather(m_.table, rows, cols, staging);
    const T* roots = band.values(0);
    for (Index col = 0; col < cols.size(); col += kWidth) {
      const T* panel = staging.at(0, col);
      const auto masks = nonzero_masks(panel, rows.size());
      for (Index j = 0; j < std::min(kWidth, cols.size() - col); ++j) {
        band.set(places_[cols.begin + col + j], masks[j],
                 [&](Index row) { return panel[row * kWidth + j] * roots[row]; });
      }
    }
  }

  const Operand& m_;
  const std::vector<Index>& places_;
  std::vector<Band<T>> bands_;
  std::span<const Band<T>> filled_;
  std::vector<PanelMatrix<T>> staging_;
};

// sums += column^T * strip
template <class T>
[[gnu::always_inline]] inline void add_products(Mask mask, const T* values, const T* strip,
                                                T* sums) {
  std::array<Vec<T>, kStripVectors> held;
#pragma GCC unroll 8
  for (Index v = 0; v < kStripVectors; ++v) held[v] = Vec<T>::load(sums + v * kLanes<T>);
  for_each_row(mask, [&](Index row, Index n) {
    const T* line = strip + row * kStripWidth<T>;
    const Vec<T> value = values[n];
#pragma GCC unroll 8
    for (Index v = 0; v < kStripVectors; ++v) {
      held[v] = fma(Vec<T>::load(line + v * kLanes<T>), value, held[v]);
    }
  });
#pragma GCC unroll 8
  for (Index v = 0; v < kStripVectors; ++v) held[v].store(sums + v * kLanes<T>);
}

// The float64 sums of each strip's products with its own columns and all later ones.
template <class T>
class StripSums {
 public:
  explicit StripSums(Index size) : size_(size), sums_(entries()) {
    std::fill_n(sums_.data(), entries(), 0.0);
  }

  void add(const BandReader<T>& reader, Range /*rows*/, Team& team) {
    block_sums_.resize(team.size());
    team.run(strips(), 32 * entries(), [&](Index strip, int thread) {
      block_sums_[thread].resize(size_);
      add_strip(reader.bands(), strip, block_sums_[thread].data());
    });
  }

  void merge(const StripSums& other) {
    const Index count = entries();
    for (Index i = 0; i < count; ++i) sums_.data()[i] += other.sums_.data()[i];
  }

  [[nodiscard]] double at(Index first, Index second) const {
    const auto [low, high] = std::minmax(first, second);
    const Index strip = low / kWidth;
    return sums_.data()[offset(strip) + (high - strip * kWidth) * kWidth + low % kWidth];
  }

 private:
  static constexpr Index kWidth = kStripWidth<T>;
  struct alignas(kCacheLineBytes) Line : std::array<T, kWidth> {};

  [[nodiscard]] Index strips() const { return ceil_div(size_, kWidth); }
  [[nodiscard]] Index offset(Index strip) const {
    return (strip * size_ - strip * (strip - 1) / 2 * kWidth) * kWidth;
  }
  [[nodiscard]] Index entries() const { return offset(strips()); }

  // `block_sums` holds zeros before and after.
  void add_strip(std::span<const Band<T>> bands, Index index, Line* block_sums) {
    const Range own = nth_block(index, kWidth, size_);
    const Index size = size_;
    alignas(kCacheLineBytes) std::array<T, kBandRows * kWidth> strip;
    for (const Band<T>& band : bands) {
      band.expand(own, strip.data());
      for (Index col = own.begin; col < size; ++col) {
        if (band.mask(col) == 0) continue;
        add_products(band.mask(col), band.values(col), strip.data(), block_sums[col].data());
      }
    }
    double* sums = sums_.data() + offset(index);
    for (Index col = own.begin; col < size; ++col, sums += kWidth) {
      if (std::ranges::none_of(bands, [&](const Band<T>& band) { return band.mask(col) != 0; })) {
        continue;
      }
      T* line = block_sums[col].data();
#pragma omp simd
      for (Index j = 0; j < kWidth; ++j) sums[j] += std::exchange(line[j], T{0});
    }
  }

  Index size_;
  Scratch<double> sums_;
  std::vector<std::vector<Line>> block_sums_;
};

template <class T>
std::vector<double> sampled_densities(const Table& table, Index count) {
  std::vector<std::int64_t> rows(count);
  for (Index i = 0; i < count; ++i) rows[i] = nth_share(i, count, table.rows).begin;
  std::vector<double> densities(table.cols);
  PanelMatrix<T> staging(std::min(count, kBandRows), table.cols);
  for (Index band = 0; band * kBandRows < count; ++band) {
    const Range some = nth_block(band, kBandRows, count);
    gather(table, {some, rows.data()}, {0, table.cols}, staging);
    for (Index panel = 0; panel < staging.panels(); ++panel) {
      const Range cols = staging.panel_cols(panel);
      const auto masks = nonzero_masks(staging.at(0, cols.begin), some.size());
      for (Index j = 0; j < cols.size(); ++j) {
        densities[cols.begin + j] += std::popcount(masks[j]) / static_cast<double>(count);
      }
    }
  }
  return densities;
}

// What a column of this density costs for each row, in vector multiply-adds.
template <class T>
double column_cost(Index place, double density) {
  constexpr double kPerEntry = 1.5;
  constexpr double kPerNonzero = 8;
  constexpr double kPerProduct = 1.3;
  constexpr double kPerSumInBand = 5.0 / kBandRows;
  const double bands_met = std::min(1.0, density * kBandRows);
  const auto vectors = static_cast<double>(ceil_div(place + 1, kStripWidth<T>) * kStripVectors);
  return kPerEntry + density * kPerNonzero +
         vectors * (density * kPerProduct + bands_met * kPerSumInBand);
}

template <class T>
std::vector<Index> order_if_cheaper(const Table& table, double budget) {
  const double least = static_cast<double>(table.cols) * column_cost<T>(0, 1.0 / kBandRows);
  if (least >= budget) return {};
  const auto densities = sampled_densities<T>(table, std::min(table.rows / 16, kBlockDepth));
  std::vector<Index> order(table.cols);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](Index col) { return densities[col]; });
  double cost = column_cost<T>(0, 1);
  for (Index i = 0; i < table.cols; ++i) cost += column_cost<T>(i + 1, densities[order[i]]);
  if (cost >= budget) order.clear();
  return order;
}

}  // namespace

std::vector<Index> order_for_strips(const Operand& m, double budget) {
  if (m.transposed) return {};
  return with_float_type(m.precision,
                         [&]<class T>(T /*type*/) { return order_if_cheaper<T>(m.table, budget); });
}

void strip_scatter(const Operand& m, const std::vector<Index>& order, const Output& product,
                   const Output& sums, Resources resources) {
  const Index size = m.cols();
  std::vector<Index> places(size);
  for (Index i = 0; i < size; ++i) places[order[i]] = i + 1;
  with_float_type(m.precision, [&]<class T>(T /*type*/) {
    Team team(resources);
    const StripSums<T> total = reduce_blocks(
        m.rows(), size, size * size, kBlockDepth, team,
        [&](Index /*capacity*/) { return BandReader<T>(m, places); },
        [&](Index /*capacity*/) { return StripSums<T>(size + 1); });
    write_scatter(product, sums, team,
                  [&](Index i, Index j) { return total.at(places[i], j < 0 ? 0 : places[j]); });
  });
}

}  // namespace eigencoder
