// The layout that every product works on: a matrix cut into column panels one register tile wide,
// each panel contiguous and row-major.
#pragma once

#include <algorithm>
#include <array>

#include "kernels/words.hpp"
#include "runtime/scratch.hpp"

namespace eigencoder {

inline constexpr Index kTileRows = 6;
#if defined(EIGEN_VECTORIZE_AVX512) || defined(__aarch64__)
inline constexpr Index kTileVectors = 4;  // 24 sums in 32 registers
#else
inline constexpr Index kTileVectors = 2;  // 12 sums in 16 registers
#endif
inline constexpr Index kCacheLineBytes = 64;

template <class T>
inline constexpr Index kPanelWidth = kTileVectors * kLanes<T>;

// Stack space for one panel's width in both directions.
template <class T>
struct alignas(kCacheLineBytes) Square : std::array<T, kPanelWidth<T> * kPanelWidth<T>> {};

// A PanelMatrix's address and stride. Loops copy it, because a vector store may alias anything and
// would otherwise make the compiler read both again for every vector.
template <class T>
struct PanelView {
  using Value = std::remove_const_t<T>;
  static constexpr Index kWidth = kPanelWidth<Value>;

  T* data = nullptr;
  Index panel_stride = 0;

  [[nodiscard]] T* at(Index row, Index col) const {
    const auto column = static_cast<std::size_t>(col);
    return data + static_cast<Index>(column / kWidth) * panel_stride + row * kWidth +
           static_cast<Index>(column % kWidth);
  }
  [[nodiscard]] Vec<Value> load(Index row, Index col) const {
    return Vec<Value>::load(at(row, col));
  }
  void store(Index row, Index col, Vec<Value> value) const { value.store(at(row, col)); }
};

// What a new matrix holds. One of zeros also has rows of padding, up to whole squares of lanes.
enum class Contents : bool { zeros, unset };

// Lanes past the last column and rows past the last row are padding. Padding may hold anything,
// so code that sums across columns masks it.
template <class T>
class PanelMatrix {
 public:
  static constexpr Index kWidth = kPanelWidth<T>;

  PanelMatrix() = default;
  PanelMatrix(Index rows, Index cols, Contents contents = Contents::zeros)
      : rows_(rows),
        cols_(cols),
        panel_stride_(stored_rows(rows, contents) * kWidth),
        storage_(panel_stride_ * panels()) {
    if (contents == Contents::zeros) fill(T{});
  }
  PanelMatrix(PanelMatrix&&) noexcept = default;
  PanelMatrix& operator=(PanelMatrix&&) noexcept = default;

  [[nodiscard]] Index rows() const { return rows_; }
  [[nodiscard]] Index cols() const { return cols_; }
  [[nodiscard]] Index panels() const { return ceil_div(cols_, kWidth); }
  [[nodiscard]] Index panel_stride() const { return panel_stride_; }
  [[nodiscard]] Range panel_cols(Index panel) const { return nth_block(panel, kWidth, cols_); }

  [[nodiscard]] PanelView<const T> view() const { return {storage_.data(), panel_stride_}; }
  PanelView<T> view() { return {storage_.data(), panel_stride_}; }
  [[nodiscard]] const T* at(Index row, Index col) const { return view().at(row, col); }
  T* at(Index row, Index col) { return view().at(row, col); }
  [[nodiscard]] Vec<T> load(Index row, Index col) const { return Vec<T>::load(at(row, col)); }
  void store(Index row, Index col, Vec<T> value) { value.store(at(row, col)); }

  void fill(T value) { std::fill_n(storage_.data(), panels() * panel_stride_, value); }

 private:
  static Index stored_rows(Index rows, Contents contents) {
    // Five spare rows keep one row of successive panels out of the same cache sets.
    if (rows > kLanes<T>) return round_up(rows, kLanes<T>) + 5;
    return contents == Contents::unset ? rows : kLanes<T>;
  }

  Index rows_ = 0;
  Index cols_ = 0;
  Index panel_stride_ = 0;
  Scratch<T> storage_;
};

// Calls body(row, col) for each vector of a block.
template <class T, class Body>
[[gnu::always_inline]] inline void for_each_vector(Range rows, Range cols, const Body body) {
  for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
    for (Index row = rows.begin; row < rows.end; ++row) body(row, col);
  }
}

// Transposes `rows` x `cols` entries of one panel into another, in whole squares of lanes.
template <class T>
void transpose_strip(const T* source, Index rows, Index cols, T* target) {
  constexpr Index kWidth = kPanelWidth<T>;
  // Shuffles keep every bit, so words can travel as floats.
  const auto* from = reinterpret_cast<const SumOf<T>*>(source);
  auto* to = reinterpret_cast<SumOf<T>*>(target);
  for (Index row = 0; row < rows; row += kLanes<T>) {
    for (Index col = 0; col < cols; col += kLanes<T>) {
      transpose_square(from + row * kWidth + col, kWidth, to + col * kWidth + row, kWidth);
    }
  }
}

// Writes the transpose of a block of `source`, which starts at multiples of the panel width.
template <class T>
void transpose(const PanelMatrix<T>& source, Range rows, Range cols, PanelMatrix<T>& target) {
  constexpr Index kWidth = kPanelWidth<T>;
  for (Index col = cols.begin; col < cols.end; col += kWidth) {
    for (Index row = rows.begin; row < rows.end; row += kWidth) {
      transpose_strip(source.at(row, col), std::min(kWidth, rows.end - row),
                      std::min(kWidth, cols.end - col), target.at(col, row));
    }
  }
}

}  // namespace eigencoder
