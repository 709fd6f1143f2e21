// The base of ops that treat each entry alone. They run inside the op before them, block by block.
#pragma once

#include "network/op.hpp"

namespace eigencoder {

template <class Word>
class Elementwise : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Elementwise(Binder<Word>& node, bool differentiable = true)
      : Op<Word>(node), input_(differentiable ? node.edge(0) : Edge<Word>{&node.input(0)}) {
    node.output.width = input_.source->width;
    node.output.followed = &node.input(0);
  }

 protected:
  // map(x, row, col) takes a vector of the input.
  template <class Map>
  void map_values(Frame<Word>& frame, Range rows, Range cols, const Map& map) const {
    apply(frame[input_], frame[this->output_], rows, cols, map);
    frame.finish(this->output_, rows, cols);
  }

  // map(g, row, col) takes a vector of the output's delta.
  template <class Map>
  void map_deltas(Frame<Word>& frame, Range rows, Range cols, const Map& map) const {
    apply(frame.delta(this->output_), frame.delta(input_), rows, cols, map);
    frame.finish_delta(input_, rows, cols);
  }

  Edge<Word> input_;

 private:
  template <class Map>
  static void apply(const PanelMatrix<T>& source, PanelMatrix<T>& target, Range rows, Range cols,
                    const Map map) {
    for_each_vector<T>(rows, cols,
                       [=, from = source.view(), to = target.view()](Index row, Index col) {
                         to.store(row, col, map(from.load(row, col), row, col));
                       });
  }
};

// An op's own random numbers, one for each entry of the batch.
template <class T>
class Draws {
 public:
  Draws(const Chunk& chunk, Index stream, Index cols)
      : field_(chunk.random.split(stream)), first_(chunk.first_row * cols), cols_(cols) {}

  [[nodiscard]] Vec<T> uniform(Index row, Index col) const {
    return field_.uniform<T>(first_ + row * cols_ + col);
  }
  [[nodiscard]] Vec<T> normal(Index row, Index col) const {
    return field_.normal<T>(first_ + row * cols_ + col);
  }

 private:
  RandomField field_;
  Index first_;
  Index cols_;
};

}  // namespace eigencoder
