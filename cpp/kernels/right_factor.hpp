#pragma once

#include <utility>

#include "kernels/transfer.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// A caller's matrix as the right factor. Its strips are read where they lie if they can be, and are
// otherwise copied as they are needed, so that each copy is used while it is in cache.
template <class T>
class RightFactor {
 public:
  explicit RightFactor(const DenseView& matrix) : matrix_(matrix) {
    if (has_plain_rows<T>(matrix)) {
      const bool whole = kMaskedLoads || matrix.cols % kLanes<T> == 0;
      in_place_ = whole ? matrix.cols : matrix.cols / kPanelWidth<T> * kPanelWidth<T>;
    }
  }
  explicit RightFactor(PanelMatrix<T> packed) : packed_(std::move(packed)) {
    matrix_.cols = packed_.cols();
  }

  // Copies once, ahead of several products that together use each entry `uses` times. Many uses
  // repay an aligned copy of any matrix.
  void prepare(Index uses, Team& team) {
    if (uses > kMostUsesInPlace) in_place_ = 0;
    if (in_place_ == cols() || packed_.rows() > 0) return;
    packed_ = PanelMatrix<T>(matrix_.rows, cols() - in_place_, Contents::unset);
    constexpr Index kStep = 96;
    team.run(ceil_div(matrix_.rows, kStep), matrix_.rows * packed_.cols() * 8,
             [&](Index task, int /*thread*/) {
               const Range rows = nth_block(task, kStep, matrix_.rows);
               gather(matrix_, rows, {in_place_, cols()}, packed_, rows.begin);
             });
  }

  [[nodiscard]] Index cols() const { return matrix_.cols; }

  // Calls use(strip) on the columns of one panel.
  template <class Use>
  void with_strip(Range cols, const Use& use) const {
    PanelMatrix<T> copy;
    Strip<const T> strip{};
    if (cols.begin < in_place_) {
      strip = plain_rows<T>(matrix_, 0, cols.begin);
    } else if (packed_.rows() > 0) {
      strip.data = packed_.at(0, cols.begin - in_place_);
    } else {
      copy = PanelMatrix<T>(matrix_.rows, cols.size(), Contents::unset);
      gather(matrix_, {0, matrix_.rows}, cols, copy);
      strip.data = copy.at(0, 0);
    }
    use(strip);
  }

 private:
  static constexpr Index kMostUsesInPlace = 192;

  DenseView matrix_;
  Index in_place_ = 0;  // leading columns
  PanelMatrix<T> packed_;
};

}  // namespace eigencoder
