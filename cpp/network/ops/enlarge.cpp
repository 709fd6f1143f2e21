// Repeats each pixel over a square, as a decoder's mirror of pooling.
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Enlarge final : public PictureOp<Word> {
 public:
  using T = SumOf<Word>;

  explicit Enlarge(Binder<Word>& node)
      : PictureOp<Word>(node),
        input_(node.picture_edge(0)),
        squares_{this->finer(node, input_.source->grid.channels), this->size_option(node, "size")} {
    const Grid fine = squares_.fine;
    expect(input_.source->grid == fine.coarser(squares_.size, fine.channels),
           "the pictures have another shape");
    node.write_pictures(fine);
  }

  void forward(Frame<Word>& frame) const override {
    const T* input = frame.pictures(*input_.source);
    T* output = frame.pictures(this->output_);
    this->for_squares(frame, squares_, [=](Index coarse, const auto& for_pixels) {
      for_pixels([value = Vec<T>::load(input + coarse), output](Index fine) {
        value.store(output + fine);
      });
    });
  }

  void backward(Frame<Word>& frame) const override {
    const T* delta = frame.picture_deltas(this->output_);
    T* target = frame.picture_deltas(*input_.source);
    const bool adds = input_.write() == Write::add;
    this->for_squares(frame, squares_, [=](Index coarse, const auto& for_pixels) {
      Vec<T> total = adds ? Vec<T>::load(target + coarse) : T{0};
      for_pixels([&](Index fine) { total = total + Vec<T>::load(delta + fine); });
      total.store(target + coarse);
    });
  }

 private:
  PictureEdge<Word> input_;
  Squares squares_;
};

const Registration<Enlarge> kEnlarge("enlarge");

}  // namespace
}  // namespace eigencoder
