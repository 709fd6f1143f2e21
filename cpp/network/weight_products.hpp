// Products of a chunk's rows with a matrix of weights, shared among a team. Each calls
// finish(rows, cols) on every block of its output while that is in cache.
#pragma once

#include "network/frame.hpp"

namespace eigencoder {

// The height of a product's tasks: rows are split only where the panels are too few to share.
inline Index task_rows(const Chunk& chunk, Index tasks_across, Index multiple) {
  constexpr Index kTallestTask = 256;
  const Index rows = chunk.rows.size();
  if (chunk.team->size() == 1) return kTallestTask;
  const Index wanted = ceil_div(Index{2} * chunk.team->size(), tasks_across);
  return round_up(ceil_div(rows, std::max(wanted, ceil_div(rows, kTallestTask))), multiple);
}

// output = input * weights, whose words run down their columns
template <class Word, class Finish>
void times_weights(const Chunk& chunk, const Factor<Word>& input, const PanelMatrix<Word>& weights,
                   PanelMatrix<SumOf<Word>>& output, const Finish& finish) {
  const Index rows = chunk.rows.size();
  const Index step = task_rows(chunk, output.panels(), 2);
  const Index parts = ceil_div(rows, step);
  chunk.team->run(parts * output.panels(), rows * input.cols() * output.cols(),
                  [&](Index task, int /*thread*/) {
                    const Range part = nth_block(task % parts, step, rows);
                    const Range cols = output.panel_cols(task / parts);
                    multiply<Word>(input.across(), part, {0, input.across().cols()},
                                   {weights.at(0, cols.begin)}, cols.size(),
                                   {output.at(part.begin, cols.begin)});
                    finish(part, cols);
                  });
}

// output = input * weights^T. Whichever is smaller is transposed: the weights, or the activations
// on both sides. A large product is summed in two halves, so that each
// thread reads only the weights that it updates; cores that trade them lose a third of their speed.
template <class Word>
class TransposedProduct {
 public:
  using T = SumOf<Word>;

  template <class Finish>
  void run(const Chunk& chunk, const Factor<Word>& input, const Factor<Word>& weights,
           PanelMatrix<T>& output, const Finish& finish) {
    Team& team = *chunk.team;
    const Index rows = chunk.rows.size();
    const PanelMatrix<Word>& words = input.across();
    const Index depth = words.cols();
    const Index halves = weights.cols() >= 256 && weights.rows() >= 64 ? 2 : 1;
    if (halves == 1 &&
        weights.rows() * weights.cols() <= input.rows() * (input.cols() + output.cols())) {
      if (transposed_.rows() == 0) transposed_ = PanelMatrix<Word>(depth, weights.rows());
      transpose(weights.across(), {0, weights.rows()}, {0, depth}, transposed_);
      return times_weights(chunk, input, transposed_, output, finish);
    }
    if (transposed_.rows() == 0) {
      transposed_ = PanelMatrix<Word>(depth, input.rows());
      if (halves == 2) second_half_ = PanelMatrix<T>(output.rows(), output.cols());
    }
    team.run(words.panels(), rows * depth * kElementWork, [&](Index panel, int /*thread*/) {
      transpose(words, {0, rows}, words.panel_cols(panel), transposed_);
    });
    const Index half_depth = ceil_div(words.panels(), halves) * kWidth;
    const Index panels = output.panels();
    const Index step = task_rows(chunk, halves * panels, kWidth);
    const Index parts = ceil_div(rows, step);
    team.run(halves * panels * parts, rows * depth * output.cols(),
             [&](Index task, int /*thread*/) {
               const Index half = task / (panels * parts);
               const Range part = nth_block(task % parts, step, rows);
               const Range cols = output.panel_cols(task / parts % panels);
               multiply_block(weights, part, cols, nth_block(half, half_depth, depth),
                              half == 0 ? output : second_half_);
               if (halves == 1) finish(part, cols);
             });
    if (halves == 1) return;
    team.run(panels, rows * output.cols() * kElementWork, [&](Index panel, int /*thread*/) {
      const Range cols = output.panel_cols(panel);
      T* total = output.at(0, cols.begin);
      const T* second = second_half_.at(0, cols.begin);
#pragma omp simd
      for (Index i = 0; i < rows * kWidth; ++i) total[i] += second[i];
      finish(Range{0, rows}, cols);
    });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;

  void multiply_block(const Factor<Word>& weights, Range rows, Range cols, Range depth,
                      PanelMatrix<T>& output) const {
    Square<T> square;
    // Rows that the product does not write must not reach the padding as denormals or NaN.
    std::fill(square.begin() + cols.size() * kWidth,
              square.begin() + round_up(cols.size(), kLanes<T>) * kWidth, T{0});
    for (Index row = rows.begin; row < rows.end; row += kWidth) {
      const Index count = std::min(kWidth, rows.end - row);
      multiply<Word>(weights.across(), cols, depth, {transposed_.at(0, row)}, count,
                     {square.data()});
      transpose_strip(square.data(), cols.size(), count, output.at(row, cols.begin));
    }
  }

  PanelMatrix<Word> transposed_;
  PanelMatrix<T> second_half_;
};

}  // namespace eigencoder
