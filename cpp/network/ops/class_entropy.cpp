// Minus the log-probability of a row's class, from logits and the class's index.
#include "network/loss.hpp"
#include "network/probabilities.hpp"

namespace eigencoder {
namespace {

template <class Word>
class ClassEntropy final : public Loss<Word> {
 public:
  using T = SumOf<Word>;

  explicit ClassEntropy(Binder<Word>& node) : Loss<Word>(node) {
    expect(this->target_.width == 1, "the targets must be one column of class indices");
  }

  void forward(Frame<Word>& frame) const override {
    const PanelMatrix<T>& logits = frame[this->prediction_];
    const PanelMatrix<T>& targets = frame[this->target_];
    this->measure_rows(frame, [&](Index row, PanelMatrix<T>* delta, T weight) {
      const Index chosen = checked_index(*targets.at(row, 0), logits.cols());
      const auto [shift, total] = softmax_row(logits, row, delta);
      if (delta != nullptr) {
        *delta->at(row, chosen) -= 1;
        for (Index col = 0; col < logits.cols(); col += kLanes<T>) {
          delta->store(row, col, delta->load(row, col) * weight);
        }
      }
      return shift + std::log(total) - *logits.at(row, chosen);
    });
  }
};

const Registration<ClassEntropy> kClassEntropy("class_entropy");

}  // namespace
}  // namespace eigencoder
