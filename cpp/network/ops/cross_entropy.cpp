// The sum of a row's cross-entropies, from logits and targets in [0, 1].
#include "network/loss.hpp"

namespace eigencoder {
namespace {

template <class Word>
class CrossEntropy final : public Loss<Word> {
 public:
  using T = SumOf<Word>;

  explicit CrossEntropy(Binder<Word>& node) : Loss<Word>(node) {
    expect(this->target_.width == this->cols(), "the targets do not fit the last layer");
  }

  void forward(Frame<Word>& frame) const override {
    this->sum_terms(frame, [](Vec<T> logit, Vec<T> target, Index /*col*/) {
      // In terms of exp(-|logit|), nothing overflows.
      const Vec<T> decay = exp(-abs(logit));
      const Vec<T> probability = select(logit < T{0}, decay, T{1}) / (T{1} + decay);
      return LossTerm<T>{max(logit, T{0}) - logit * target + log_one_plus(decay),
                         probability - target};
    });
  }
};

const Registration<CrossEntropy> kCrossEntropy("cross_entropy");

}  // namespace
}  // namespace eigencoder
