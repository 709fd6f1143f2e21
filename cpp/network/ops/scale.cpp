// (x - shift) * factor of a finite x clamped between limits, or its inverse. Each part is optional.
#include "network/elementwise.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Scale final : public Elementwise<Word> {
 public:
  using T = SumOf<Word>;

  explicit Scale(Binder<Word>& node)
      : Elementwise<Word>(node, false),
        shift_(node.constant("shift", 1, node.output.width)),
        factor_(node.constant("factor", 1, node.output.width)),
        limits_(node.constant("limits", 2, node.output.width)),
        inverse_(node.options.flag("inverse")) {}

  void forward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    this->map_values(frame, rows, cols, [this](Vec<T> x, Index /*row*/, Index col) {
      const Vec<T> shift = shift_.rows() > 0 ? shift_.load(0, col) : T{0};
      const Vec<T> factor = factor_.rows() > 0 ? factor_.load(0, col) : T{1};
      if (inverse_) return x / factor + shift;
      if (limits_.rows() > 0) {
        const Vec<T> finite = abs(x) < std::numeric_limits<T>::infinity();
        x = select(finite, min(max(x, limits_.load(0, col)), limits_.load(1, col)), x);
      }
      return (x - shift) * factor;
    });
  }

 private:
  PanelMatrix<T> shift_;
  PanelMatrix<T> factor_;
  PanelMatrix<T> limits_;
  bool inverse_;
};

const Registration<Scale> kScale("scale");

}  // namespace
}  // namespace eigencoder
