#pragma once

#include <cmath>

#include "network/op.hpp"
#include "network/orthogonal.hpp"

namespace eigencoder {

template <class Word>
struct Parameter {
  Factor<Word> value;
  PanelMatrix<SumOf<Word>> velocity;     // momentum, or Adam's first moment
  PanelMatrix<SumOf<Word>> mean_square;  // Adam's second moment
  bool penalised = false;
  bool orthogonal = false;
};

template <class T>
class Penalty {
 public:
  explicit Penalty(const TrainingSettings& settings)
      : decay_(static_cast<T>(2 * settings.weight_decay)),
        elimination_(static_cast<T>(2 * settings.weight_elimination)) {}

  template <class Word>
  void add_gradient(const Parameter<Word>& parameter, const ParameterBlock& block,
                    T* gradient) const {
    if (!parameter.penalised || (decay_ == 0 && elimination_ == 0)) return;
    const T* weights = parameter.value.at(block.rows.begin, block.cols.begin);
    for_each_vector<T>({0, block.rows.size()}, {0, block.cols.size()},
                       [=, *this](Index row, Index col) {
                         const Index offset = row * kPanelWidth<T> + col;
                         const Vec<T> w = Vec<T>::load(weights + offset);
                         Vec<T> slope = decay_;
                         if (elimination_ != 0) {
                           const Vec<T> spread = fma(w, w, T{1});
                           slope = slope + elimination_ / (spread * spread);
                         }
                         fma(slope, w, Vec<T>::load(gradient + offset)).store(gradient + offset);
                       });
  }

 private:
  T decay_;
  T elimination_;
};

// One step of the optimizer.
template <class T>
class Update {
 public:
  // `step` counts from 1.
  Update(const TrainingSettings& settings, double rate, Index step)
      : adam_(settings.optimizer == Optimizer::adam),
        momentum_(static_cast<T>(settings.momentum)),
        plain_rate_(static_cast<T>(rate)) {
    if (adam_) {
      // Both bias corrections fold into the rate and epsilon.
      const double correction = std::sqrt(1 - std::pow(kSquaresDecay, step));
      rate *= correction / (1 - std::pow(settings.momentum, step));
      epsilon_ = static_cast<T>(kEpsilon * correction);
    }
    rate_ = static_cast<T>(rate);
  }

  template <class Word>
  void apply(Parameter<Word>& parameter, const ParameterBlock& block, const T* gradient) const {
    descend(parameter, block, gradient);
    parameter.value.refresh(block.rows, block.cols);
  }

  // In the place of `apply`, for a whole matrix. It overwrites the gradient.
  template <class Word>
  void apply_orthogonal(Parameter<Word>& parameter, PanelMatrix<T>& gradient) const {
    const Range rows{0, gradient.rows()};
    const Range cols{0, gradient.cols()};
    for_each_vector<T>(rows, cols,
                       [momentum = momentum_, g = gradient.view(),
                        velocity = parameter.velocity.view()](Index row, Index col) {
                         const Vec<T> own = g.load(row, col);
                         const Vec<T> moved = fma(velocity.load(row, col), momentum, own);
                         velocity.store(row, col, moved);
                         g.store(row, col, fma(moved, momentum, own));
                       });
    const PanelMatrix<T> direction = orthogonalised(gradient);
    const T descent =
        -plain_rate_ * kOrthogonalSize * std::sqrt(static_cast<T>(std::max(rows.end, cols.end)));
    for_each_vector<T>(rows, cols,
                       [descent, keep = 1 - plain_rate_ * kOrthogonalDecay, d = direction.view(),
                        w = parameter.value.view()](Index row, Index col) {
                         w.store(row, col, fma(d.load(row, col), descent, w.load(row, col) * keep));
                       });
    parameter.value.refresh(rows, cols);
  }

 private:
  template <class Word>
  void descend(Parameter<Word>& parameter, const ParameterBlock& block, const T* gradient) const {
    T* value = parameter.value.at(block.rows.begin, block.cols.begin);
    T* velocity = parameter.velocity.at(block.rows.begin, block.cols.begin);
    T* mean_square = parameter.mean_square.at(block.rows.begin, block.cols.begin);
    const Vec<T> descent = -rate_;
    const Vec<T> momentum = momentum_;
    const bool adam = adam_;
    const auto run = [=](const auto direction) {
      const Index cols = block.cols.size();
      const Index end = block.rows.size() * kPanelWidth<T>;
      for (Index row = 0; row < end; row += kPanelWidth<T>) {
        // The next square arrives while its gradient is being computed.
        for (Index i = row; i < row + cols; i += kCacheLineBytes / sizeof(T)) {
          constexpr Index kAhead = kPanelWidth<T> * kPanelWidth<T>;
          __builtin_prefetch(value + i + kAhead, 1, 2);
          __builtin_prefetch(velocity + i + kAhead, 1, 2);
          if (adam) __builtin_prefetch(mean_square + i + kAhead, 1, 2);
        }
        for (Index i = row; i < row + cols; i += kLanes<T>) {
          fma(direction(Vec<T>::load(gradient + i), i), descent, Vec<T>::load(value + i))
              .store(value + i);
        }
      }
    };
    if (!adam_) {
      return run([=](Vec<T> g, Index i) {
        const Vec<T> moved = fma(momentum, Vec<T>::load(velocity + i), g);
        moved.store(velocity + i);
        return moved;
      });
    }
    const Vec<T> epsilon = epsilon_;
    run([=](Vec<T> g, Index i) {
      const Vec<T> square = g * g;
      const Vec<T> first = fma(momentum, Vec<T>::load(velocity + i) - g, g);
      const Vec<T> second = fma(Vec<T>(static_cast<T>(kSquaresDecay)),
                                Vec<T>::load(mean_square + i) - square, square);
      first.store(velocity + i);
      second.store(mean_square + i);
      return first / (sqrt(second) + epsilon);
    });
  }

  static constexpr T kOrthogonalSize = 0.2;   // of an entry's step, which is then about Adam's
  static constexpr T kOrthogonalDecay = 0.1;  // steps of one size would let the weights grow
  static constexpr double kSquaresDecay = 0.999;
  static constexpr double kEpsilon = 1e-8;

  bool adam_;
  T momentum_;
  T plain_rate_;
  T rate_ = 0;
  T epsilon_ = 0;
};

}  // namespace eigencoder
