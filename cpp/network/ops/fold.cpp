// Rows become pictures, with the channels last.
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Fold final : public PictureOp<Word> {
 public:
  explicit Fold(Binder<Word>& node) : PictureOp<Word>(node), input_(node.edge(0)) {
    node.write_pictures(this->finer(node, this->size_option(node, "channel_count")));
    expect(node.output.width == input_.source->width, "the rows do not fit the pictures' shape");
  }

  void forward(Frame<Word>& frame) const override {
    frame.finite &= this->fold(frame, frame[input_], this->output_.grid,
                               frame.pictures(this->output_), Write::replace);
  }

  void backward(Frame<Word>& frame) const override {
    this->flatten(frame, frame.picture_deltas(this->output_), this->output_.grid,
                  frame.delta(input_));
    const Range cols{0, this->output_.width};
    frame.for_row_blocks(cols.size(), [&](Range rows) { frame.finish_delta(input_, rows, cols); });
  }

 private:
  Edge<Word> input_;
};

const Registration<Fold> kFold("fold");

}  // namespace
}  // namespace eigencoder
