// The value of each field that a layer's outputs stand for: a number, or the likeliest level.
#include "network/heads.hpp"

namespace eigencoder {
namespace {

template <class Word>
class FieldValues final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit FieldValues(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.input(0)),
        heads_(node, input_.width, node.options.integer("fields")) {
    node.output.width = node.options.integer("fields");
  }

  [[nodiscard]] Work work() const override { return {.total = 4 * kElementWork * input_.width}; }

  void forward(Frame<Word>& frame) const override {
    PanelMatrix<T>& values = frame[this->output_];
    frame.for_row_blocks(input_.width, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        for (Index col = 0; col < values.cols(); col += kLanes<T>) values.store(row, col, T{0});
        write_numbers(frame[input_], row, values);
        write_levels(frame[input_], row, values);
      }
      frame.finish(this->output_, rows, {0, values.cols()});
    });
  }

 private:
  void write_numbers(const PanelMatrix<T>& outputs, Index row, PanelMatrix<T>& values) const {
    const Index count = std::ssize(heads_.numbers);
    for (Index col = 0; col < count; col += kLanes<T>) {
      const Vec<T> up = exp(heads_.bend(outputs.load(row, col), col));
      std::array<T, kLanes<T>> lanes;
      fma(heads_.width(col), (up - T{1} / up) * T{0.5}, heads_.centre(col)).store(lanes.data());
      for (Index lane = 0; lane < std::min(kLanes<T>, count - col); ++lane) {
        *values.at(row, heads_.numbers[col + lane]) = lanes[lane];
      }
    }
  }

  void write_levels(const PanelMatrix<T>& outputs, Index row, PanelMatrix<T>& values) const {
    for (const Digit& digit : heads_.digits) {
      Index best = digit.outputs.begin;
      T top = *outputs.at(row, best);
      for (Index col = best + 1; col < digit.outputs.end; ++col) {
        const T own = *outputs.at(row, col);
        best = own > top ? col : best;
        top = std::max(top, own);
      }
      *values.at(row, digit.field) += static_cast<T>((best - digit.outputs.begin) * digit.unit);
    }
    // Digits that spell no level give way to the most frequent one.
    for (const Digit& digit : heads_.digits) {
      T& code = *values.at(row, digit.field);
      code = code < static_cast<T>(digit.levels) ? code : 0;
    }
  }

  const Value<Word>& input_;
  Heads<T> heads_;
};

const Registration<FieldValues> kFieldValues("field_values");

}  // namespace
}  // namespace eigencoder
