// Each row of the first input, less the centre whose number is the second.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Recentre final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Recentre(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.input(0)),
        numbers_(node.input(1)),
        centres_(node.required("centres", 0, input_.width)) {
    node.output.width = input_.width;
  }

  void forward(Frame<Word>& frame) const override {
    const auto from = frame[input_].view();
    const auto to = frame[this->output_].view();
    const auto centres = centres_.view();
    const Index cols = input_.width;
    frame.for_row_blocks(cols, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Index centre = checked_index(*frame[numbers_].at(row, 0), centres_.rows());
        for (Index col = 0; col < cols; col += kLanes<T>) {
          to.store(row, col, from.load(row, col) - centres.load(centre, col));
        }
      }
      frame.finish(this->output_, rows, {0, cols});
    });
  }

 private:
  const Value<Word>& input_;
  const Value<Word>& numbers_;
  PanelMatrix<T> centres_;
};

const Registration<Recentre> kRecentre("recentre");

}  // namespace
}  // namespace eigencoder
