#include "kernels/right_factor.hpp"

#include "kernels/tile.hpp"

namespace eigencoder {
namespace {

// With this few rows, a product waits for the right factor and not for arithmetic.
constexpr Index kFewRows = 2;

template <class T>
inline constexpr Index kLine = kCacheLineBytes / sizeof(T);

template <class T>
struct Product {
  const PanelMatrix<T>& a;
  Index rows;
  PanelMatrix<T>& c;
};

// Fetches the strip that lies `ahead` entries further on meanwhile.
template <class T, int Rows, int Vectors, bool Ragged>
struct AlongStrip {
  static void run(const T* a, Index panel_stride, Index depth, Strip<const T> b, Index cols,
                  Index ahead, Strip<T> c, Write write) {
    constexpr Index kWidth = kPanelWidth<T>;
    Tile<T, Rows, Vectors> tile(c, write);
    for (; depth > 0; depth -= kWidth, a += panel_stride) {
      const Index steps = std::min(depth, kWidth);
#pragma GCC unroll 1
      for (Index k = 0; k < steps; ++k, b.data += b.stride) {
        for (Index i = 0; i < Vectors * kLanes<T>; i += kLine<T>) {
          __builtin_prefetch(b.data + ahead + i);
        }
        tile.template add_outer_product<Ragged>(a + k, kWidth, b.data, cols);
      }
    }
    tile.store(c);
  }
};

template <class T, int Rows, int Vectors>
using AlongWholeStrip = AlongStrip<T, Rows, Vectors, false>;
template <class T, int Rows, int Vectors>
using AlongRaggedStrip = AlongStrip<T, Rows, Vectors, kMaskedLoads>;

// Adds the terms of `depth` for one panel. `b` starts at that depth.
template <class T>
void add_strip(const Product<T>& p, Range depth, Range cols, Strip<const T> b, Index ahead,
               Lookahead* lookahead) {
  const auto run = [&](const auto kernel, Index row) {
    if (lookahead != nullptr) lookahead->advance();
    kernel(p.a.at(row, depth.begin), p.a.panel_stride(), depth.size(), b, cols.size(),
           row == 0 ? ahead : 0, {p.c.at(row, cols.begin)},
           depth.begin == 0 ? Write::replace : Write::add);
  };
  cols.size() % kLanes<T> == 0 ? for_tiles<AlongWholeStrip, T>({0, p.rows}, cols.size(), run)
                               : for_tiles<AlongRaggedStrip, T>({0, p.rows}, cols.size(), run);
}

// Reads a row-major b in the order of its memory, a few rows side by side, for whole vectors.
template <class T, int Rows>
void sweep_rows(const Product<T>& p, const DenseView& b, Range cols) {
  constexpr Index kWidth = kPanelWidth<T>;
  constexpr Index kStep = std::min<Index>(8, kWidth);
  const PanelView<T> c = p.c.view();
  for (Index first = 0; first < b.rows; first += kStep) {
    const Strip<const T> rows = plain_rows<T>(b, first, 0);
    const T* a = p.a.at(0, first);
    const Write write = first == 0 ? Write::replace : Write::add;
    const auto add = [&]<int Vectors>(Index col, auto steps) {
      Tile<T, Rows, Vectors> tile({c.at(0, col)}, write);
      const T* entry = rows.data + col;
      for (Index k = 0; k < steps; ++k, entry += rows.stride) {
        tile.add_outer_product(a + k, kWidth, entry);
      }
      tile.store({c.at(0, col)});
    };
    const auto sweep = [&](auto steps) {
      Index col = cols.begin;
      for (; col + kWidth <= cols.end; col += kWidth) {
        add.template operator()<kTileVectors>(col, steps);
      }
      for (; col < cols.end; col += kLanes<T>) add.template operator()<1>(col, steps);
    };
    first + kStep <= b.rows ? sweep(std::integral_constant<Index, kStep>{}) : sweep(b.rows - first);
  }
}

// Transposes squares of a column-major b in registers, for pairs of whole vectors. It reads each
// column up to a whole number of vectors.
template <class T, int Rows>
void sweep_columns(const Product<T>& p, const DenseView& b, Range cols) {
  constexpr Index kSide = kLanes<T>;
  const PanelView<const T> a = p.a.view();
  const Index depth = b.rows;
  for (Index col = cols.begin; col < cols.end; col += 2 * kSide) {
    const Strip<const T> columns = plain_rows<T>(b.transposed(), col, 0);
    Tile<T, Rows, 2> tile({p.c.at(0, col)}, Write::replace);
    const auto add = [&](Index first, auto steps) __attribute__((always_inline)) {
#pragma GCC unroll 2
      for (int vector = 0; vector < 2; ++vector) {
        for_columns_of_square(columns.data + vector * kSide * columns.stride + first,
                              columns.stride, [&](Index k, Vec<T> row) {
                                if (k >= steps) return;
                                tile.add_outer_product(a.at(0, first) + k, kPanelWidth<T>, vector,
                                                       row);
                              });
      }
    };
    Index first = 0;
    for (; first + kSide <= depth; first += kSide) {
      add(first, std::integral_constant<Index, kSide>{});
    }
    if (first < depth) add(first, depth - first);
    tile.store({p.c.at(0, col)});
  }
}

// Computes the leading columns that a sweep can take, and returns where they end.
template <class T, int Rows = kFewRows>
Index sweep(const Product<T>& p, const DenseView& b, Range cols) {
  if constexpr (Rows > 1) {
    if (p.rows < Rows) return sweep<T, Rows - 1>(p, b, cols);
  }
  const auto whole = [&](Index end, Index step) {
    return Range{cols.begin, std::max(cols.begin, end / step * step)};
  };
  if (has_plain_rows<T>(b)) {
    const Range part = whole(cols.end, kLanes<T>);
    // One panel is a single run of memory, and its sums can stay in registers.
    if (part.size() <= kPanelWidth<T>) return cols.begin;
    sweep_rows<T, Rows>(p, b, part);
    return part.end;
  }
  if (!has_plain_rows<T>(b.transposed()) || b.col_stride <= 0) return cols.begin;
  // Reading past a column's end is safe only while enough columns follow.
  const Index safe = b.rows % kLanes<T> == 0 ? b.cols : b.cols - kLanes<T>;
  const Range part = whole(std::min(cols.end, safe), 2 * kLanes<T>);
  sweep_columns<T, Rows>(p, b, part);
  return part.end;
}

}  // namespace

template <class T>
void RightFactor<T>::prepare(bool everything, Team& team) {
  if (everything) in_place_ = 0;
  if (in_place_ == cols()) return;
  packed_ = PanelMatrix<T>(matrix_.rows, cols() - in_place_, Contents::unset);
  // Products then read whole vectors, and meet no denormals.
  std::fill_n(packed_.at(0, (packed_.panels() - 1) * kPanelWidth<T>), packed_.panel_stride(), T{0});
  constexpr Index kStep = 96;
  team.run(ceil_div(matrix_.rows, kStep), matrix_.rows * packed_.cols() * 8,
           [&](Index task, int /*thread*/) {
             const Range rows = nth_block(task, kStep, matrix_.rows);
             gather(matrix_, rows, {in_place_, cols()}, packed_, rows.begin);
           });
}

template <class T>
void RightFactor<T>::multiply(const PanelMatrix<T>& input, Index rows, Range cols,
                              PanelMatrix<T>& output, Lookahead* lookahead) const {
  constexpr Index kWidth = kPanelWidth<T>;
  const Product<T> product{input, rows, output};
  const bool prepared = packed_.rows() > 0;
  if (rows <= kFewRows && !prepared) cols.begin = sweep(product, matrix_, cols);
  // A step's part of the input, and of a caller's rows, stays in cache for all the panels.
  const Index step = in_place_ > 0 ? 128 : 256;
  PanelMatrix<T> copy;
  if (!prepared && cols.end > std::max(in_place_, cols.begin)) {
    copy = PanelMatrix<T>(std::min(step, matrix_.rows), kWidth, Contents::unset);
  }
  for (Index first = 0; first < matrix_.rows; first += step) {
    const Range depth{first, std::min(first + step, matrix_.rows)};
    for (Range panel{0, cols.begin}; panel.end < cols.end;) {
      panel = {panel.end, std::min(round_up(panel.end + 1, kWidth), cols.end)};
      if (panel.begin < in_place_) {
        const Strip<const T> b = strip(first, panel.begin);
        const Index ahead =
            panel.end < cols.end ? kWidth : step * b.stride - (panel.begin - cols.begin);
        // Masks are slow, and needless while more rows follow in memory.
        const bool safe = b.stride > 0 && depth.end + kLanes<T> <= matrix_.rows;
        add_strip(product, depth, {panel.begin, safe ? round_up(panel.end, kLanes<T>) : panel.end},
                  b, ahead, lookahead);
        continue;
      }
      if (prepared) {
        eigencoder::multiply<T>(input, {0, rows}, depth, strip(0, panel.begin), panel.size(),
                                {output.at(0, panel.begin)}, lookahead,
                                first == 0 ? Write::replace : Write::add);
      } else {
        gather(matrix_, depth, panel, copy);
        add_strip<T>(product, depth, panel, {copy.at(0, 0)}, 0, lookahead);
      }
    }
  }
}

template <class T>
void RightFactor<T>::multiply(const SparseRows<T>& input, Range cols,
                              PanelMatrix<T>& output) const {
  for (Index col = cols.begin; col < cols.end; col += kPanelWidth<T>) {
    const Index width = std::min(kPanelWidth<T>, cols.end - col);
    multiply_sparse<T>(input, strip(0, col), col < in_place_ ? width : round_up(width, kLanes<T>),
                       {output.at(0, col)});
  }
}

template class RightFactor<float>;
template class RightFactor<double>;

}  // namespace eigencoder
