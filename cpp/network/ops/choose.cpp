// Takes each row from one of the later inputs: the first input's number says which, via a table.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Choose final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Choose(Binder<Word>& node)
      : Op<Word>(node), numbers_(node.input(0)), table_(node.required("table", 0, 1)) {
    node.output.width = node.input(1).width;
    for (Index place = 1; place < node.input_count(); ++place) {
      candidates_.push_back(&node.input(place));
      expect(candidates_.back()->width == node.output.width, "the candidates differ in width");
    }
  }

  void forward(Frame<Word>& frame) const override {
    const auto to = frame[this->output_].view();
    const Index cols = this->output_.width;
    frame.for_row_blocks(cols, [&](Range rows) {
      for (Index row = rows.begin; row < rows.end; ++row) {
        const Index number = checked_index(*frame[numbers_].at(row, 0), table_.rows());
        const Index choice = checked_index(*table_.at(number, 0), std::ssize(candidates_));
        const auto from = frame[*candidates_[choice]].view();
        for (Index col = 0; col < cols; col += kLanes<T>) to.store(row, col, from.load(row, col));
      }
      frame.finish(this->output_, rows, {0, cols});
    });
  }

 private:
  const Value<Word>& numbers_;
  PanelMatrix<T> table_;
  std::vector<const Value<Word>*> candidates_;
};

const Registration<Choose> kChoose("choose");

}  // namespace
}  // namespace eigencoder
