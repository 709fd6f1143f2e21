// How a layer's outputs stand for the fields of a table. See _graph/ops/heads.py.
#pragma once

#include "network/op.hpp"

namespace eigencoder {

// Outputs of which the largest names one digit of a level's code.
struct Digit {
  Index field;
  Range outputs;
  Index unit;
  Index levels;
};

template <class T>
class Heads {
 public:
  // Beyond this, the curve is as steep as any data needs, and its square still fits float32.
  static constexpr T kMostBend = 20;

  template <class Word>
  Heads(const Binder<Word>& node, Index outputs, Index fields)
      : table_(node.required("heads", kRows, node.shape_of("heads").cols)) {
    Index first = 0;
    for (Index col = 0; col < table_.cols(); ++col) {
      const Index field = checked_index(*table_.at(kField, col), fields);
      const Index size = checked_index(*table_.at(kSize, col), outputs + 1);
      if (size == 0) {
        expect(digits.empty(), "a number's head must come before those of the levels");
        numbers.push_back(field);
      } else {
        constexpr Index kMostLevels = Index{1} << 24U;
        const Index unit = 1 + checked_index(*table_.at(kUnit, col) - 1, kMostLevels);
        digits.push_back({field,
                          {first, first + size},
                          unit,
                          checked_index(*table_.at(kLevels, col), kMostLevels)});
      }
      first += std::max<Index>(size, 1);
    }
    expect(first == outputs, "the heads do not fit the last layer");
  }

  std::vector<Index> numbers;  // the field of each of the first outputs
  std::vector<Digit> digits;

  // A number is centre + width * sinh(output / gain).
  [[nodiscard]] Vec<T> centre(Index col) const { return table_.load(kCentre, col); }
  [[nodiscard]] Vec<T> width(Index col) const { return table_.load(kWidth, col); }
  [[nodiscard]] Vec<T> gain(Index col) const { return table_.load(kGain, col); }
  [[nodiscard]] Vec<T> bend(Vec<T> output, Index col) const {
    const Vec<T> u = output / gain(col);
    return select(u < -kMostBend, -kMostBend, select(kMostBend < u, kMostBend, u));
  }

 private:
  enum Row : std::uint8_t { kField, kSize, kUnit, kLevels, kCentre, kWidth, kGain, kRows };

  PanelMatrix<T> table_;
};

}  // namespace eigencoder
