// The values of a graph's nodes for one chunk of rows, and their gradients.
#pragma once

#include <memory>
#include <vector>

#include "kernels/factor.hpp"
#include "kernels/random.hpp"
#include "kernels/transfer.hpp"
#include "network/pictures/grid.hpp"
#include "network/spec.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

// An element-wise step costs about as much as this many multiply-adds in a product.
inline constexpr Index kElementWork = 16;

template <class Word>
class Op;

// What a node puts out, and how the other nodes use it.
template <class Word>
struct Value {
  Index index = 0;
  Index width = 0;
  std::unique_ptr<Op<Word>> op;
  bool is_loss = false;
  bool needed = false;
  bool multiplied = false;
  bool differentiated = false;  // it depends on a trained tensor
  Index gradient_writers = 0;
  // Its gradient is complete only when the backward pass gets to it, not block by block.
  bool deferred = false;
  // Element-wise ops compute each block as soon as the value that they follow has it.
  Value* followed = nullptr;
  const Value* first_follower = nullptr;
  const Value* next_follower = nullptr;
  // Set if the value can also be read from this sparse table, which then need not be made dense.
  const Table* sparse = nullptr;
  bool sparse_gaps = false;  // its NaN stands for zero
  bool reads_sparse = false;
  // Pictures have a grid, and a frame holds them in place of a matrix. Those that are never read
  // at the same time share a slot: their values in inference, and their deltas in training.
  Grid grid;
  Index slot = 0;

  [[nodiscard]] bool holds_pictures() const { return grid.channels > 0; }
};

// An op's use of a value that it passes a gradient back to.
template <class Word>
struct Edge {
  const Value<Word>* source = nullptr;
  Index delta = -1;  // its place in a frame; none if the source needs no gradient

  [[nodiscard]] bool carries_gradient() const { return delta >= 0; }
};

// The same for pictures, whose users add up their gradients in one delta.
template <class Word>
struct PictureEdge {
  const Value<Word>* source = nullptr;
  Index writer = 0;  // counts from one in the order of the nodes; none for zero

  [[nodiscard]] bool carries_gradient() const { return writer > 0; }
  [[nodiscard]] Write write() const {
    return writer == source->gradient_writers ? Write::replace : Write::add;
  }
};

struct Chunk {
  const Examples* examples = nullptr;
  RowSelection rows;
  Index first_row = 0;  // within the batch, so that random numbers do not depend on its cuts
  RandomField random;
  double gradient_scale = 0;  // one over the rows of the batch
  Team* team = nullptr;
  Lookahead* lookahead = nullptr;
};

// Products read their factors as words; everything else is in the type of their sums. A delta is
// the gradient of the loss in a value.
template <class Word>
class Frame {
 public:
  using T = SumOf<Word>;

  Chunk chunk;
  bool finite = true;  // cleared by an op that meets a value which is not
  Index capacity = 0;
  std::vector<Factor<Word>> values;
  std::vector<Factor<Word>> deltas;
  std::vector<Scratch<T>> slots;
  std::vector<Scratch<T>> kept_pictures;  // in training, by value
  Workspace workspace;

  [[nodiscard]] Index rows() const { return chunk.rows.size(); }
  [[nodiscard]] Team& team() const { return *chunk.team; }
  [[nodiscard]] double row_weight(Index row) const {
    return chunk.examples->weights != nullptr ? chunk.examples->weights[chunk.rows[row]] : 1.0;
  }

  Factor<Word>& operator[](const Value<Word>& value) { return values[value.index]; }
  Factor<Word>& operator[](const Edge<Word>& edge) { return values[edge.source->index]; }
  Factor<Word>& delta(const Value<Word>& value) { return deltas[value.index]; }
  Factor<Word>& delta(const Edge<Word>& edge) { return deltas[edge.delta]; }

  T* pictures(const Value<Word>& value) {
    return (kept_pictures.empty() ? slots[value.slot] : kept_pictures[value.index]).data();
  }
  T* picture_deltas(const Value<Word>& value) { return slots[value.slot].data(); }

  // An op reports each block that it has written, while that is still in cache. A block starts at
  // a panel and at an even row.
  void finish(const Value<Word>& value, Range rows, Range cols) {
    if (value.multiplied) values[value.index].refresh(rows, cols);
    for (const auto* next = value.first_follower; next != nullptr; next = next->next_follower) {
      next->op->forward_block(*this, rows, cols);
    }
  }
  void finish_delta(const Edge<Word>& edge, Range rows, Range cols) {
    if (!edge.source->deferred) edge.source->op->backward_block(*this, rows, cols);
  }

  // Shares blocks of rows among the team. `cols` is how many each row touches.
  template <class Body>
  void for_row_blocks(Index cols, const Body& body) const {
    if (team().size() == 1) return body(Range{0, rows()});
    const Index step = std::min<Index>(round_up(ceil_div(rows(), team().size()), 2), 32);
    team().run(ceil_div(rows(), step), rows() * cols * kElementWork,
               [&](Index task, int /*thread*/) { body(nth_block(task, step, rows())); });
  }

  // Memory of the op that makes `value`, kept from one chunk to the next. Not for a team's tasks.
  template <class Scratch>
  Scratch& scratch(const Value<Word>& value) {
    scratch_.resize(values.size());
    std::shared_ptr<void>& kept = scratch_[value.index];
    if (!kept) kept = std::make_shared<Scratch>();
    return *static_cast<Scratch*>(kept.get());
  }

 private:
  std::vector<std::shared_ptr<void>> scratch_;
};

}  // namespace eigencoder
