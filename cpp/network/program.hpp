// A graph bound to its tensors: the one forward and backward pass of training and inference.
#pragma once

#include "network/op.hpp"

namespace eigencoder {

template <class Word>
class Program {
 public:
  using T = SumOf<Word>;

  // Checks every shape. `trim_fraction` is as in TrainingSettings.
  Program(const Graph& graph, const Tensors<Word>& tensors, const Examples& examples,
          double trim_fraction = 0);

  [[nodiscard]] const Value<Word>& result() const { return wiring_.values.back(); }
  [[nodiscard]] Work work() const { return work_; }

  // The most that one value takes for the pictures of one row.
  [[nodiscard]] Index picture_bytes() const;

  // Returns false if it met a value that is not finite.
  bool prepare(Load load, Team& team);
  // Needed before a pass, and again whenever the weights have changed.
  void read_weights(Team& team);
  [[nodiscard]] Frame<Word> frame(Index capacity) const;

  void forward(Frame<Word>& frame) const;
  // Follows forward. Returns the sum of the rows' weighted losses.
  double backward(Frame<Word>& frame) const;
  // Follows forward. The gradients of the losses in their predictions.
  std::vector<const PanelMatrix<T>*> residuals(Frame<Word>& frame) const;
  // Follows backward, for a block no taller than a panel is wide.
  void gradient(Frame<Word>& frame, const ParameterBlock& block, T* target, Write write) const;

 private:
  void mark_needed(const Graph& graph);
  void share_slots(const Graph& graph);
  void trim(Frame<Word>& frame) const;
  void complete_delta(Frame<Word>& frame, const Value<Word>& value) const;

  Wiring<Word> wiring_;
  bool training_;
  double trim_fraction_;
  Work work_;
  std::vector<Index> slot_entries_;  // for one row
};

}  // namespace eigencoder
