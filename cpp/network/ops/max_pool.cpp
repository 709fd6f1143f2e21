// The largest value in each square of pixels. The first of equals gets the gradient.
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class MaxPool final : public PictureOp<Word> {
 public:
  using T = SumOf<Word>;

  explicit MaxPool(Binder<Word>& node)
      : PictureOp<Word>(node),
        input_(node.picture_edge(0)),
        squares_{input_.source->grid, this->size_option(node, "size")} {
    const Grid fine = squares_.fine;
    expect(fine == this->finer(node, fine.channels), "the pictures have another shape");
    node.write_pictures(fine.coarser(squares_.size, fine.channels));
  }

  void forward(Frame<Word>& frame) const override {
    const T* input = frame.pictures(*input_.source);
    T* output = frame.pictures(this->output_);
    this->for_squares(frame, squares_, [=](Index coarse, const auto& for_pixels) {
      Vec<T> most = -std::numeric_limits<T>::infinity();
      for_pixels([&](Index fine) { most = max(most, Vec<T>::load(input + fine)); });
      most.store(output + coarse);
    });
  }

  void backward(Frame<Word>& frame) const override {
    const T* input = frame.pictures(*input_.source);
    const T* output = frame.pictures(this->output_);
    const T* delta = frame.picture_deltas(this->output_);
    T* target = frame.picture_deltas(*input_.source);
    const bool adds = input_.write() == Write::add;
    this->for_squares(frame, squares_, [=](Index coarse, const auto& for_pixels) {
      const Vec<T> most = Vec<T>::load(output + coarse);
      Vec<T> unspent = Vec<T>::load(delta + coarse);
      for_pixels([&](Index fine) {
        const Vec<T> passed = (Vec<T>::load(input + fine) < most) & unspent;
        const Vec<T> own = unspent - passed;
        (adds ? own + Vec<T>::load(target + fine) : own).store(target + fine);
        unspent = passed;
      });
    });
  }

 private:
  PictureEdge<Word> input_;
  Squares squares_;
};

const Registration<MaxPool> kMaxPool("max_pool");

}  // namespace
}  // namespace eigencoder
