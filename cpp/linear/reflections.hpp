// Householder reflections, applied to a panel of vectors at a time.
#pragma once

#include <vector>

#include "linear/maps.hpp"
#include "linear/triangle.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// Reflection i is I - strength * v v^T, where v is row i, which has zeros from entry i on. They go
// in rising order, three at a time: one pass over a panel applies three and measures the next three
// against it, which fills the registers as a product's tile does.
template <class T>
class Reflections {
 public:
  // Those from `first` on.
  Reflections(const Triangle<T>& rows, const std::vector<T>& strengths, Index first)
      : size_(std::ssize(strengths)) {
    Index end = size_;
    while (end > first && strengths[end - 1] == 0) --end;
    groups_.resize(ceil_div(end - first, kGroup));
    Index i = end - kGroup * std::ssize(groups_);
    for (Group& group : groups_) {
      for (int a = 0; a < kGroup; ++a, ++i) {
        group.v[a] = rows.row(std::max(i, first));
        group.strength[a] = i < first ? 0 : strengths[i];
        for (int b = 0; b < a && i > first; ++b) {
          group.overlap[a][b] = dot(group.v[a], group.v[b], round_up(i - 1, kLanes<T>));
        }
      }
      group.length = i - 1;
    }
  }

  // To each row. Entry j of a result goes to column places[j].
  void apply(Eigen::Map<RowMatrix<double>> vectors, const std::vector<Index>& places,
             Team& team) const {
    const Index count = vectors.rows();
    team.run(ceil_div(count, kWidth), count * size_ * size_, [&](Index task, int /*thread*/) {
      const Range part = nth_block(task, kWidth, count);
      Scratch<T> memory(size_ * kWidth);
      Eigen::Map<Eigen::Matrix<T, kWidth, Eigen::Dynamic>> panel(memory.data(), kWidth, size_);
      auto own = vectors.middleRows(part.begin, part.size());
      if (part.size() < kWidth) panel.setZero();
      panel.topRows(part.size()) = own.template cast<T>();
      if (!groups_.empty() && !panel.leftCols(groups_.back().length).isZero(0))
        reflect(panel.data());
      for (Index i = 0; i < part.size(); ++i) {
        for (Index j = 0; j < size_; ++j) own(i, places[j]) = panel(i, j);
      }
    });
  }

 private:
  static constexpr int kGroup = 3;
  static constexpr Index kWidth = kPanelWidth<T>;
  static_assert(2 * kGroup <= Triangle<T>::kSpare);

  struct Group {
    const T* v[kGroup];
    T strength[kGroup];
    T overlap[kGroup][kGroup];
    Index length;
  };

  template <class Body>
  [[gnu::always_inline]] static void each(const Body& body) {
#pragma GCC unroll 4
    for (int a = 0; a < kGroup; ++a) {
#pragma GCC unroll 4
      for (int j = 0; j < kTileVectors; ++j) body(a, j);
    }
  }

  void reflect(T* panel) const {
    Vec<T> steps[kGroup][kTileVectors];
    each([&](int a, int j) { steps[a][j] = T{0}; });
    const Index last = std::ssize(groups_) - 1;
    for (Index index = 0; index <= last + 1; ++index) {
      const Group applied = groups_[std::max<Index>(index - 1, 0)];
      const Group next = groups_[std::min(index, last)];
      Vec<T> dots[kGroup][kTileVectors];
      each([&](int a, int j) { dots[a][j] = T{0}; });
      for (Index row = 0; row < next.length; ++row) {
        T* const entries = panel + row * kWidth;
        Vec<T> z[kTileVectors];
        each([&](int a, int j) {
          if (a == 0) z[j] = Vec<T>::load(entries + j * kLanes<T>);
          z[j] = fma(Vec<T>(applied.v[a][row]), steps[a][j], z[j]);
        });
        each([&](int a, int j) { dots[a][j] = fma(Vec<T>(next.v[a][row]), z[j], dots[a][j]); });
#pragma GCC unroll 4
        for (int j = 0; j < kTileVectors; ++j) z[j].store(entries + j * kLanes<T>);
      }
      each([&](int a, int j) {
        Vec<T> total = dots[a][j];
        if (a > 0) total = fma(Vec<T>(next.overlap[a][0]), steps[0][j], total);
        if (a > 1) total = fma(Vec<T>(next.overlap[a][1]), steps[1][j], total);
        steps[a][j] = total * -next.strength[a];
      });
    }
  }

  Index size_;
  std::vector<Group> groups_;
};

}  // namespace eigencoder
