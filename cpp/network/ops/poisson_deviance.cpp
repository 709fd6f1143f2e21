// The sum of a row's Poisson deviances, from log-rates and targets that are not negative.
#include "network/log_rate.hpp"
#include "network/loss.hpp"

namespace eigencoder {
namespace {

template <class Word>
class PoissonDeviance final : public Loss<Word> {
 public:
  using T = SumOf<Word>;

  explicit PoissonDeviance(Binder<Word>& node) : Loss<Word>(node) {
    expect(this->target_.width == this->cols(), "the targets do not fit the last layer");
  }

  void forward(Frame<Word>& frame) const override {
    this->sum_terms(frame, [](Vec<T> z, Vec<T> target, Index /*col*/) {
      // Past the largest rate the exponential goes on as its tangent.
      const Vec<T> capped = min(z, static_cast<T>(kLargestLogRate));
      const Vec<T> rate = exp(capped);
      const Vec<T> log_target = log(select(T{0} < target, target, T{1}));
      const Vec<T> half = rate - target + rate * (z - capped) + target * (log_target - z);
      return LossTerm<T>{half * T{2}, (rate - target) * T{2}};
    });
  }
};

const Registration<PoissonDeviance> kPoissonDeviance("poisson_deviance");

}  // namespace
}  // namespace eigencoder
