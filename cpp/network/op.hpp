// What an op is. Each has a file in ops/, and its twin in python/eigencoder/_graph/ops/.
#pragma once

#include <span>

#include "network/frame.hpp"

namespace eigencoder {

// A number in the data that picks one of `count` things.
template <class T>
Index checked_index(T number, Index count) {
  expect(number >= 0 && number < static_cast<T>(count), "an index in the data is out of range");
  return static_cast<Index>(number);
}

// For one row, in multiply-adds.
struct Work {
  Index weights = 0;  // in products with tensors
  Index serial = 0;   // the part of those that threads cannot share by columns
  Index total = 0;    // with padding and overheads
  Index sliding = 0;  // the part of the total in which weights serve many pixels
};

// Reading a weight costs about as much as this many multiply-adds with it.
inline constexpr Index kWeightReadWork = 6;

// Rows of one panel of one tensor: the unit in which gradients are made and spent.
struct ParameterBlock {
  Index parameter;
  Range rows;
  Range cols;
};

// Sums the gradient of one block. Its terms go through the register tile together, so that both
// halves of a tied gradient are one product.
template <class Word>
class BlockGradient {
 public:
  BlockGradient(const ParameterBlock& block, Index rows, SumOf<Word>* target, Write write)
      : block_(block), rows_(rows), target_(target), write_(write) {}

  [[nodiscard]] Index parameter() const { return block_.parameter; }

  // Adds left^T * right.
  void add_product(const Factor<Word>& left, const Factor<Word>& right) {
    if (count_ == terms_.size()) flush();
    terms_[count_++] = {left.down().at(0, block_.rows.begin),
                        right.down().at(0, block_.cols.begin)};
  }

  [[nodiscard]] const ParameterBlock& block() const { return block_; }

  // The sum so far, with rows a panel's width apart, for an op to add to by itself.
  SumOf<Word>* entries() {
    flush();
    return target_;
  }

  void flush() {
    if (count_ == 0 && write_ == Write::add) return;
    multiply_transposed<Word>({terms_.data(), count_}, words_for<Word>(rows_), block_.rows.size(),
                              block_.cols.size(), {target_}, write_);
    count_ = 0;
    write_ = Write::add;
  }

 private:
  const ParameterBlock& block_;
  Index rows_;
  SumOf<Word>* target_;
  Write write_;
  std::array<PanelPair<Word>, 2> terms_;
  std::size_t count_ = 0;
};

// A graph's tensors. Inference borrows the caller's, and training keeps its own in panels.
template <class Word>
struct Tensors {
  std::span<const DenseView> given;
  std::span<const Role> roles = {};  // empty in inference
  std::span<const Factor<Word>* const> packed = {};

  [[nodiscard]] bool training() const { return !roles.empty(); }
};

// What ties a program's ops to its values.
template <class Word>
struct Wiring {
  std::vector<Value<Word>> values;
  std::vector<Index> extra_deltas;  // of values with several writers: the value that each adds to
  std::vector<std::pair<Index, Index>> trained_by;  // (tensor, node)
  std::vector<Edge<Word>> loss_edges;
};

// An op's constructor finds its inputs, tensors and options here, and checks their shapes.
template <class Word>
class Binder {
 public:
  Binder(const Node& node, Index index, const Tensors<Word>& tensors, const Examples& examples,
         Wiring<Word>& wiring)
      : options(node.options),
        tensors(tensors),
        examples(examples),
        output(wiring.values[index]),
        inputs_(node.inputs),
        wiring_(wiring) {}

  const Options& options;
  const Tensors<Word>& tensors;
  const Examples& examples;  // in training, only their shapes last
  Value<Word>& output;

  [[nodiscard]] Index input_count() const { return std::ssize(inputs_); }

  // An input that gets no gradient.
  Value<Word>& input(Index place) { return source_at(place, false); }

  Edge<Word> edge(Index place) {
    Value<Word>& source = input(place);
    if (!source.differentiated) return {&source};
    output.differentiated = true;
    if (++source.gradient_writers == 1) return {&source, source.index};
    source.deferred = true;
    wiring_.extra_deltas.push_back(source.index);
    return {&source, std::ssize(wiring_.values) + std::ssize(wiring_.extra_deltas) - 1};
  }

  // Pictures that get no gradient.
  const Value<Word>& pictures(Index place) { return source_at(place, true); }

  PictureEdge<Word> picture_edge(Index place) {
    Value<Word>& source = source_at(place, true);
    output.differentiated |= source.differentiated;
    return {&source, source.differentiated ? ++source.gradient_writers : 0};
  }

  void write_pictures(Grid grid) {
    expect(grid.channels <= std::numeric_limits<int>::max() * Index{1024} / grid.pixels(),
           "the pictures are too large");
    output.grid = grid;
    output.width = grid.pixels() * grid.channels;
  }

  // Makes the output a loss, whose forward pass writes the gradient in its first input.
  Edge<Word> loss_edge() {
    output.is_loss = true;
    output.width = 1;
    const Edge<Word> first = edge(0);
    if (first.carries_gradient()) wiring_.loss_edges.push_back(first);
    return first;
  }

  // The place of a tensor that the op has a gradient for.
  Index parameter(std::string_view name) {
    const Index place = place_of(name);
    if (tensors.training() && tensors.roles[place] != Role::fixed) {
      output.differentiated = true;
      wiring_.trained_by.emplace_back(place, output.index);
    }
    return place;
  }

  [[nodiscard]] const DenseView& shape_of(std::string_view name) const {
    return tensors.given[place_of(name)];
  }

  // A copy of a tensor that is not trained; empty if the option is None. A vector is one row.
  // Any number of rows will do for `rows` of zero.
  [[nodiscard]] PanelMatrix<SumOf<Word>> constant(std::string_view name, Index rows,
                                                  Index cols) const {
    if (!options.has(name)) return {};
    const DenseView& tensor = tensors.given[place_of(name)];
    expect((rows == 0 || tensor.rows == rows) && tensor.cols == cols,
           "a tensor does not have the shape that its op needs");
    return pack<SumOf<Word>>(tensor);
  }
  [[nodiscard]] PanelMatrix<SumOf<Word>> required(std::string_view name, Index rows,
                                                  Index cols) const {
    expect(options.has(name), "an op lacks a tensor");
    return constant(name, rows, cols);
  }

 private:
  Value<Word>& source_at(Index place, bool pictures) {
    expect(place < input_count(), "an op lacks an input");
    Value<Word>& source = wiring_.values[inputs_[place]];
    expect(source.holds_pictures() == pictures, "an op gets rows for pictures, or the reverse");
    return source;
  }

  [[nodiscard]] Index place_of(std::string_view name) const {
    const Index place = options.integer(name);
    expect(place >= 0 && place < std::ssize(tensors.given),
           "coefs_ or intercepts_ has too few entries");
    return place;
  }

  std::span<const Index> inputs_;
  Wiring<Word>& wiring_;
};

// How many rows are about to pass.
struct Load {
  Index rows;
  Index chunk_rows;
};

// An op is shared by all threads. What changes from one chunk of rows to the next is in a Frame.
template <class Word>
class Op {
 public:
  explicit Op(Binder<Word>& node) : output_(node.output) {}
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  [[nodiscard]] virtual Work work() const { return {.total = kElementWork * (output_.width + 8)}; }

  // Called once, before any chunk. Returns false if it met a value that is not finite.
  virtual bool prepare(Load /*load*/, Team& /*team*/) { return true; }

  // For an op that keeps its weights in a form of its own: called whenever they have changed.
  virtual void read_weights() {}

  // Writes the output, and reports its blocks to the frame.
  virtual void forward(Frame<Word>& /*frame*/) const {}
  // From the output's delta to those of the inputs.
  virtual void backward(Frame<Word>& /*frame*/) const {}
  // Adds the op's terms to the gradient of one of its parameters.
  virtual void gradient(Frame<Word>& /*frame*/, BlockGradient<Word>& /*sum*/) const {}

  // For work that is done while a block is in cache: of the followed input, and of the own delta.
  virtual void forward_block(Frame<Word>& /*frame*/, Range /*rows*/, Range /*cols*/) const {}
  virtual void backward_block(Frame<Word>& /*frame*/, Range /*rows*/, Range /*cols*/) const {}

 protected:
  const Value<Word>& output_;
};

template <class Word>
using OpFactory = std::unique_ptr<Op<Word>> (*)(Binder<Word>&);

template <class Word>
std::vector<std::pair<std::string_view, OpFactory<Word>>>& registry() {
  static std::vector<std::pair<std::string_view, OpFactory<Word>>> factories;
  return factories;
}

// An op's file ends with one of these, which makes it known for every kind of word.
template <template <class> class Kind>
struct Registration {
  explicit Registration(std::string_view name) noexcept {
    add<float>(name);
    add<double>(name);
    if constexpr (kNumbersPerWord<BfloatWord> > 1) add<BfloatWord>(name);
  }

  template <class Word>
  static void add(std::string_view name) {
    registry<Word>().emplace_back(name, [](Binder<Word>& node) -> std::unique_ptr<Op<Word>> {
      return std::make_unique<Kind<Word>>(node);
    });
  }
};

}  // namespace eigencoder
