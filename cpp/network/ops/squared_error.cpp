// The sum of a row's squared errors, each times its column's unit if there are units.
#include "network/loss.hpp"

namespace eigencoder {
namespace {

template <class Word>
class SquaredError final : public Loss<Word> {
 public:
  using T = SumOf<Word>;

  explicit SquaredError(Binder<Word>& node)
      : Loss<Word>(node), units_(node.constant("units", 1, this->cols())) {
    expect(this->target_.width == this->cols(), "the targets do not fit the last layer");
  }

  void forward(Frame<Word>& frame) const override {
    if (units_.rows() == 0) {
      return this->sum_terms(frame, [](Vec<T> y, Vec<T> target, Index /*col*/) {
        const Vec<T> error = y - target;
        return LossTerm<T>{error * error, error + error};
      });
    }
    this->sum_terms(frame, [units = units_.view()](Vec<T> y, Vec<T> target, Index col) {
      const Vec<T> error = (y - target) * units.load(0, col);
      return LossTerm<T>{error * error, (error + error) * units.load(0, col)};
    });
  }

 private:
  PanelMatrix<T> units_;
};

const Registration<SquaredError> kSquaredError("squared_error");

}  // namespace
}  // namespace eigencoder
