// The sum of the inputs, each times its own row of weights.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Combine final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Combine(Binder<Word>& node)
      : Op<Word>(node),
        weights_(node.required("weights", node.input_count(), node.input(0).width)) {
    node.output.width = weights_.cols();
    for (Index place = 0; place < node.input_count(); ++place) {
      inputs_.push_back(&node.input(place));
      expect(inputs_.back()->width == weights_.cols(), "the terms differ in width");
    }
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, weights_.cols()};
    frame.for_row_blocks(cols.size(), [&](Range rows) {
      for (Index col = 0; col < cols.end; col += kPanelWidth<T>) {
        const Range panel{col, std::min(col + kPanelWidth<T>, cols.end)};
        for (Index place = 0; place < weights_.rows(); ++place) {
          for_each_vector<T>(rows, panel,
                             [place, from = frame[*inputs_[place]].view(), own = weights_.view(),
                              to = frame[this->output_].view()](Index row, Index at) {
                               const Vec<T> term = from.load(row, at) * own.load(place, at);
                               to.store(row, at, place > 0 ? term + to.load(row, at) : term);
                             });
        }
      }
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  PanelMatrix<T> weights_;
  std::vector<const Value<Word>*> inputs_;
};

const Registration<Combine> kCombine("combine");

}  // namespace
}  // namespace eigencoder
