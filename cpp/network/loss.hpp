// The base of ops that give each row a loss. Their inputs are a prediction and its target.
#pragma once

#include "network/op.hpp"

namespace eigencoder {

template <class T>
struct LossTerm {
  Vec<T> loss;
  Vec<T> gradient;
};

template <class Word>
class Loss : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Loss(Binder<Word>& node)
      : Op<Word>(node), prediction_(node.loss_edge()), target_(node.input(1)) {}

 protected:
  [[nodiscard]] Index cols() const { return prediction_.source->width; }

  // measure(row, delta, weight) returns the row's loss. Unless `delta` is null, it writes `weight`
  // times the loss's gradient there, which shares most of the arithmetic.
  template <class Measure>
  void measure_rows(Frame<Word>& frame, const Measure& measure) const {
    PanelMatrix<T>* delta = prediction_.carries_gradient() ? &frame.delta(prediction_) : nullptr;
    PanelMatrix<T>& losses = frame[this->output_];
    frame.for_row_blocks(cols(), [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const auto weight = static_cast<T>(frame.row_weight(row) * frame.chunk.gradient_scale);
        *losses.at(row, 0) = measure(row, delta, weight);
      }
      frame.finish(this->output_, rows, {0, 1});
      if (delta != nullptr) frame.finish_delta(prediction_, rows, {0, cols()});
    });
  }

  // For a loss that adds up term(prediction, target, col). A target of NaN is left out.
  template <class Term>
  void sum_terms(Frame<Word>& frame, const Term term) const {
    measure_rows(frame,
                 [term, width = cols(), z = frame[prediction_].view(),
                  targets = frame[target_].view()](Index row, PanelMatrix<T>* delta, T weight) {
                   const PanelView<T> gradient = delta != nullptr ? delta->view() : PanelView<T>{};
                   Vec<T> total = T{0};
                   for (Index col = 0; col < width; col += kLanes<T>) {
                     const Vec<T> target = targets.load(row, col);
                     Vec<T> counted = is_number(target);
                     if (col + kLanes<T> > width)
                       counted = counted & Vec<T>::first_lanes(width - col);
                     const LossTerm<T> result = term(z.load(row, col), target, col);
                     total = total + (counted & result.loss);
                     if (delta != nullptr)
                       gradient.store(row, col, counted & (result.gradient * weight));
                   }
                   return sum(total);
                 });
  }

  Edge<Word> prediction_;
  const Value<Word>& target_;
};

}  // namespace eigencoder
