// Turns each row of logits into probabilities.
#include "network/op.hpp"
#include "network/probabilities.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Softmax final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Softmax(Binder<Word>& node) : Op<Word>(node), input_(node.input(0)) {
    node.output.width = input_.width;
  }

  void forward(Frame<Word>& frame) const override {
    const PanelMatrix<T>& logits = frame[input_];
    PanelMatrix<T>& probabilities = frame[this->output_];
    frame.for_row_blocks(input_.width, [&](Range rows) {
      if (input_.width <= kWidth) {
        short_rows(logits, rows, probabilities);
      } else {
        for (Index row = rows.begin; row < rows.end; ++row)
          softmax_row(logits, row, &probabilities);
      }
      frame.finish(this->output_, rows, {0, input_.width});
    });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;

  // Transposed, so that each lane takes a row.
  static void short_rows(const PanelMatrix<T>& logits, Range rows, PanelMatrix<T>& probabilities) {
    const Index cols = logits.cols();
    Square<T> square;
    const auto column = [&](Index col) { return square.data() + col * kWidth; };
    const auto width = [&](Index col) { return std::min(kLanes<T>, cols - col); };
    for (Index row = rows.begin; row < rows.end; row += kLanes<T>) {
      const Index count = std::min(kLanes<T>, rows.end - row);
      for (Index col = 0; col < cols; col += kLanes<T>) {
        transpose_part(logits.at(row, col), kWidth, count, width(col), column(col), kWidth);
      }
      Vec<T> top = Vec<T>::load(column(0));
      for (Index col = 1; col < cols; ++col) top = max(top, Vec<T>::load(column(col)));
      Vec<T> total = T{0};
      for (Index col = 0; col < cols; ++col) {
        const Vec<T> odds = exp(Vec<T>::load(column(col)) - top);
        odds.store(column(col));
        total = total + odds;
      }
      for (Index col = 0; col < cols; ++col) (Vec<T>::load(column(col)) / total).store(column(col));
      for (Index col = 0; col < cols; col += kLanes<T>) {
        transpose_part(column(col), kWidth, width(col), count, probabilities.at(row, col), kWidth);
      }
    }
  }

  const Value<Word>& input_;
};

const Registration<Softmax> kSoftmax("softmax");

}  // namespace
}  // namespace eigencoder
