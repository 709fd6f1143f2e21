// Each function takes one row of the last layer before its activation, returns the row's loss, and
// leaves `weight` times the loss's gradient in its place. A target of NaN is left out.
#pragma once

#include <stdexcept>

#include "network/activation.hpp"

namespace eigencoder {

template <class T>
struct LossTerm {
  Vec<T> loss;
  Vec<T> gradient;
};

template <class T, class Term>
T sum_row_terms(PanelMatrix<T>& outputs, const PanelMatrix<T>& expected, Index row, T weight,
                const Term term) {
  Vec<T> total = T{0};
  const Index cols = outputs.cols();
  const auto z = outputs.view();
  const auto targets = expected.view();
  for (Index col = 0; col < cols; col += kLanes<T>) {
    const Vec<T> target = targets.load(row, col);
    Vec<T> counted = is_number(target);
    if (col + kLanes<T> > cols) counted = counted & Vec<T>::first_lanes(cols - col);
    const LossTerm<T> result = term(z.load(row, col), target, col);
    total = total + (counted & result.loss);
    z.store(row, col, counted & (result.gradient * weight));
  }
  return sum(total);
}

template <class T>
T class_entropy_row(PanelMatrix<T>& z, const PanelMatrix<T>& targets, Index row, T weight) {
  const T target = *targets.at(row, 0);
  if (!(target >= 0 && target < static_cast<T>(z.cols()))) {
    throw std::invalid_argument("a class index is outside the output layer");
  }
  T* chosen = z.at(row, static_cast<Index>(target));
  const T logit = *chosen;
  const auto [shift, total] = softmax_row(z, row);
  const T loss = shift + std::log(total) - logit;
  *chosen -= 1;
  for (Index col = 0; col < z.cols(); col += kLanes<T>)
    z.store(row, col, z.load(row, col) * weight);
  return loss;
}

// `column_weights`, if given, weighs the columns of the squared error's value.
template <class T>
T row_loss(Loss loss, Activation activation, PanelMatrix<T>& z, const PanelMatrix<T>& targets,
           Index row, T weight, const PanelMatrix<T>* column_weights = nullptr) {
  if (loss == Loss::class_entropy) return class_entropy_row(z, targets, row, weight);
  if (loss == Loss::cross_entropy) {
    return sum_row_terms(z, targets, row, weight, [](Vec<T> logit, Vec<T> target, Index /*col*/) {
      // In terms of exp(-|logit|), nothing overflows.
      const Vec<T> decay = exp(-abs(logit));
      const Vec<T> probability = select(logit < T{0}, decay, T{1}) / (T{1} + decay);
      return LossTerm<T>{max(logit, T{0}) - logit * target + log(T{1} + decay),
                         probability - target};
    });
  }
  T total = 0;
  with_activation(activation, [&]<Activation Kind> {
    total = sum_row_terms(z, targets, row, weight, [=](Vec<T> before, Vec<T> target, Index col) {
      const Vec<T> y = activate<Kind>(before);
      const Vec<T> error = y - target;
      const Vec<T> measured = column_weights ? error * column_weights->load(0, col) : error;
      return LossTerm<T>{measured * measured, through_activation<Kind>(error + error, y)};
    });
  });
  return total;
}

}  // namespace eigencoder
