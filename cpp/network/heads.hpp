// How a layer's outputs stand for the fields of a table. See _graph/ops/heads.py.
#pragma once

#include "network/op.hpp"

namespace eigencoder {

// Its one output z stands for centre + width * z.
template <class T>
struct Line {
  Index field;
  T share;
  T centre;
  T width;
};

// The logits of a histogram of a number, or of one digit of a level's code.
template <class T>
struct Logits {
  Index field;
  T share;
  Range outputs;
  Index unit;
  Index levels;

  [[nodiscard]] bool is_digit() const { return unit > 0; }
};

template <class T>
class Heads {
 public:
  template <class Word>
  Heads(const Binder<Word>& node, Index outputs, Index fields) : marks(padded(outputs)) {
    const PanelMatrix<T> table =
        node.required("heads", kKnots + kMostKnots, node.shape_of("heads").cols);
    Index first = 0;
    for (Index col = 0; col < table.cols(); ++col) {
      const auto entry = [&](Index row) { return *table.at(row, col); };
      const Index field = checked_index(entry(kField), fields);
      const Index size = checked_index(entry(kSize), outputs - first + 1);
      if (size == 0) {
        expect(others.empty() && first < outputs, "the lines do not fit the first outputs");
        lines.push_back({field, entry(kShare), entry(kCentre), entry(kWidth)});
        ++first;
        continue;
      }
      const Index unit = checked_index(entry(kUnit), kMostLevels);
      const Index levels = checked_index(entry(kLevels), kMostLevels);
      expect(unit > 0 || size <= kMostKnots, "a histogram's logits do not fit its knots");
      others.push_back({field, entry(kShare), {first, first + size}, unit, levels});
      for (Index i = 0; i < size; ++i) {
        marks[first++] = unit > 0 ? static_cast<T>(i) : entry(kKnots + i);
      }
    }
    expect(first == outputs, "the heads do not fit the last layer");
  }

  // The length at which a vector may start at any output.
  static Index padded(Index outputs) { return outputs + kLanes<T>; }

  // A head's logits begin anywhere, so they are worked on outside the panels. This copies a row to
  // the thread's own memory, which has room for a second one behind it.
  [[nodiscard]] std::pair<const T*, T*> unpack(const PanelMatrix<T>& outputs, Index row) const {
    thread_local std::vector<T> buffer;
    buffer.resize(std::max(buffer.size(), 2 * marks.size()));
    for (Index col = 0; col < outputs.cols(); col += kLanes<T>) {
      outputs.load(row, col).store(buffer.data() + col);
    }
    return {buffer.data(), buffer.data() + marks.size()};
  }

  std::vector<Line<T>> lines;  // of the first outputs
  std::vector<Logits<T>> others;
  std::vector<T> marks;  // what each logit stands for: a knot, or a digit's figure

 private:
  enum Row : std::uint8_t { kField, kSize, kUnit, kLevels, kShare, kCentre, kWidth, kKnots };
  static constexpr Index kMostKnots = 16;
  static constexpr Index kMostLevels = Index{1} << 24U;
};

template <class T>
struct Odds {
  T shift;  // the largest logit
  T total;
};

// Writes exp(z - shift), and zeros up to the end of the last vector.
template <class T>
Odds<T> write_odds(const T* z, Range cols, T* odds) {
  Vec<T> top = z[cols.begin];
  for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
    top = select(Vec<T>::first_lanes(cols.end - col), max(top, Vec<T>::load(z + col)), top);
  }
  const T shift = largest(top);
  Vec<T> totals = T{0};
  for (Index col = cols.begin; col < cols.end; col += kLanes<T>) {
    const Vec<T> own = Vec<T>::first_lanes(cols.end - col) & exp(Vec<T>::load(z + col) - shift);
    own.store(odds + col);
    totals = totals + own;
  }
  return {shift, sum(totals)};
}

}  // namespace eigencoder
