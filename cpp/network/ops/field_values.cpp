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
        write_row(frame[input_], row, values);
      }
      frame.finish(this->output_, rows, {0, values.cols()});
    });
  }

 private:
  [[nodiscard]] T value_of(const Logits<T>& head, const T* z, T* odds) const {
    const auto [begin, end] = head.outputs;
    if (head.is_digit()) {
      return static_cast<T>((std::max_element(z + begin, z + end) - (z + begin)) * head.unit);
    }
    const T total = write_odds(z, head.outputs, odds).total;
    Vec<T> moments = T{0};
    for (Index col = begin; col < end; col += kLanes<T>) {
      moments = fma(Vec<T>::load(odds + col), Vec<T>::load(&heads_.marks[col]), moments);
    }
    return sum(moments) / total;
  }

  void write_row(const PanelMatrix<T>& outputs, Index row, PanelMatrix<T>& values) const {
    const auto [z, odds] = heads_.unpack(outputs, row);
    for (Index col = 0; col < std::ssize(heads_.lines); ++col) {
      const Line<T>& line = heads_.lines[col];
      *values.at(row, line.field) += line.share * (line.centre + line.width * z[col]);
    }
    for (const Logits<T>& head : heads_.others) {
      *values.at(row, head.field) += head.share * value_of(head, z, odds);
    }
    // Digits that spell no level give way to the most frequent one.
    for (const Logits<T>& head : heads_.others) {
      T& code = *values.at(row, head.field);
      if (head.is_digit() && code >= static_cast<T>(head.levels)) code = 0;
    }
  }

  const Value<Word>& input_;
  Heads<T> heads_;
};

const Registration<FieldValues> kFieldValues("field_values");

}  // namespace
}  // namespace eigencoder
