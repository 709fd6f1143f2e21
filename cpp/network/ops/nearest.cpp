// The number of the centre that is nearest each row, over the columns that are not NaN.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Nearest final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Nearest(Binder<Word>& node)
      : Op<Word>(node), input_(node.input(0)), centres_(node.required("centres", 0, input_.width)) {
    node.output.width = 1;
  }

  [[nodiscard]] Work work() const override { return {.total = 4 * centres_.rows() * input_.width}; }

  void forward(Frame<Word>& frame) const override {
    frame.for_row_blocks(input_.width, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        Index best = 0;
        T least = std::numeric_limits<T>::infinity();
        for (Index centre = 0; centre < centres_.rows(); ++centre) {
          const T own = distance(frame[input_], row, centre);
          best = own < least ? centre : best;
          least = std::min(least, own);
        }
        *frame[this->output_].at(row, 0) = static_cast<T>(best);
      }
      frame.finish(this->output_, rows, {0, 1});
    });
  }

 private:
  // Squared, less the row's own square, which would drown the centres of a row that lies far out.
  [[nodiscard]] T distance(const PanelMatrix<T>& values, Index row, Index centre) const {
    Vec<T> total = T{0};
    for (Index col = 0; col < input_.width; col += kLanes<T>) {
      const Vec<T> x = values.load(row, col);
      const Vec<T> c = centres_.load(centre, col);
      const Vec<T> counted = is_number(x) & Vec<T>::first_lanes(input_.width - col);
      total = total + (counted & (c * (c - (x + x))));
    }
    return sum(total);
  }

  const Value<Word>& input_;
  PanelMatrix<T> centres_;
};

const Registration<Nearest> kNearest("nearest");

}  // namespace
}  // namespace eigencoder
