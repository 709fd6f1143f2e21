// Pictures become rows, with the channels last.
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Flatten final : public PictureOp<Word> {
 public:
  explicit Flatten(Binder<Word>& node) : PictureOp<Word>(node), input_(node.picture_edge(0)) {
    node.output.width = input_.source->width;
  }

  void forward(Frame<Word>& frame) const override {
    this->flatten(frame, frame.pictures(*input_.source), input_.source->grid, frame[this->output_]);
    const Range cols{0, this->output_.width};
    frame.for_row_blocks(cols.size(), [&](Range rows) { frame.finish(this->output_, rows, cols); });
  }

  void backward(Frame<Word>& frame) const override {
    this->fold(frame, frame.delta(this->output_), input_.source->grid,
               frame.picture_deltas(*input_.source), input_.write());
  }

 private:
  PictureEdge<Word> input_;
};

const Registration<Flatten> kFlatten("flatten");

}  // namespace
}  // namespace eigencoder
