// Puts a trained vector for each of some fields' levels ahead of the second input's columns.
#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Embed final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Embed(Binder<Word>& node)
      : Op<Word>(node),
        fields_(node.input(0)),
        rest_(node.input(1)),
        vectors_(node.parameter("vectors")),
        packed_(node.tensors.packed) {
    const DenseView& vectors = node.tensors.given[vectors_];
    expect(vectors.cols == kLength, "the levels' vectors do not have the shape that they need");
    const PanelMatrix<T> table = node.required("lookups", 3, node.shape_of("lookups").cols);
    for (Index col = 0; col < table.cols(); ++col) {
      const Index first = checked_index(*table.at(1, col), vectors.rows);
      lookups_.push_back({checked_index(*table.at(0, col), fields_.width), first,
                          checked_index(*table.at(2, col), vectors.rows - first + 1)});
    }
    borrowed_ = {{vectors}, vectors.rows, vectors.cols, {}};
    node.output.width = kLength * table.cols() + rest_.width;
  }

  void forward(Frame<Word>& frame) const override {
    PanelMatrix<T>& output = frame[this->output_];
    const Index start = kLength * std::ssize(lookups_);
    frame.for_row_blocks(output.cols(), [&](Range rows) {
      for (Index i = 0; i < std::ssize(lookups_); ++i) look_up(frame, i, rows);
      for_each_vector<T>(rows, {0, rest_.width},
                         [=, from = frame[rest_].view(), to = output.view()](Index row, Index col) {
                           to.store(row, start + col, from.load(row, col));
                         });
      frame.finish(this->output_, rows, {0, output.cols()});
    });
  }

  void gradient(Frame<Word>& frame, BlockGradient<Word>& sum) const override {
    const ParameterBlock& block = sum.block();
    const PanelMatrix<T>& delta = frame.delta(this->output_);
    T* entries = sum.entries();
    for (Index i = 0; i < std::ssize(lookups_); ++i) {
      const Lookup& lookup = lookups_[i];
      const auto low = static_cast<T>(std::max<Index>(block.rows.begin - lookup.first, 0));
      const auto high = static_cast<T>(std::min(block.rows.end - lookup.first, lookup.count));
      const T* codes = frame[fields_].at(0, lookup.field);
      for (Index row = 0; low < high && row < frame.rows(); ++row) {
        const T code = codes[row * kWidth];
        if (!(code >= low && code < high)) continue;
        T* total = entries + (lookup.first + static_cast<Index>(code) - block.rows.begin) * kWidth;
        for (Index col = 0; col < block.cols.size(); col += kLanes<T>) {
          const Vec<T> part = delta.load(row, i * kLength + block.cols.begin + col);
          (Vec<T>::load(total + col) + part).store(total + col);
        }
      }
    }
  }

 private:
  static constexpr Index kLength = 16;  // whole vectors on every machine
  static constexpr Index kWidth = kPanelWidth<T>;

  struct Lookup {
    Index field;
    Index first;  // row of the vectors
    Index count;
  };

  // A gap and a level without a code get zeros.
  void look_up(Frame<Word>& frame, Index i, Range rows) const {
    const Lookup& lookup = lookups_[i];
    PanelMatrix<T> copy(packed_.empty() ? 1 : 0, kLength, Contents::unset);
    for (Index row = rows.begin; row < rows.end; ++row) {
      const T code = *frame[fields_].at(row, lookup.field);
      const bool known = code >= 0 && code < static_cast<T>(lookup.count);
      const Index level = known ? lookup.first + static_cast<Index>(code) : 0;
      if (packed_.empty()) gather(borrowed_, {{level, level + 1}}, {0, kLength}, copy);
      for (Index col = 0; col < kLength; col += kLanes<T>) {
        const Vec<T> part =
            packed_.empty() ? copy.load(0, col) : packed_[vectors_]->load(level, col);
        frame[this->output_].store(row, i * kLength + col, known ? part : T{0});
      }
    }
  }

  const Value<Word>& fields_;
  const Value<Word>& rest_;
  Index vectors_;
  std::vector<Lookup> lookups_;
  Table borrowed_;                               // in inference
  std::span<const Factor<Word>* const> packed_;  // in training
};

const Registration<Embed> kEmbed("embed");

}  // namespace
}  // namespace eigencoder
