// Gathers, converts, scales and clamps rows of the inputs or the targets, in one pass.
#include "network/op.hpp"
#include "network/sparse_input.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Input final : public Op<Word> {
 public:
  explicit Input(Binder<Word>& node)
      : Op<Word>(node),
        table_(node.options.template choice<Table Examples::*>(
            "table", {{"inputs", &Examples::inputs}, {"targets", &Examples::targets}})) {
    const Table& table = node.examples.*table_;
    expect(table.cols > 0, "the graph reads targets, and there are none");
    node.output.width = table.cols;
    // Shuffled rows are made dense a batch at a time.
    if (!node.tensors.training() && sole_sparse_part(table) != nullptr) node.output.sparse = &table;
  }

  void forward(Frame<Word>& frame) const override {
    const Range cols{0, this->output_.width};
    frame.for_row_blocks(cols.size(), [&](Range rows) {
      gather(frame.chunk.examples->*table_, frame.chunk.rows.slice(rows), cols,
             frame[this->output_], rows.begin);
      frame.finish(this->output_, rows, cols);
    });
  }

 private:
  Table Examples::* table_;
};

const Registration<Input> kInput("input");

}  // namespace
}  // namespace eigencoder
