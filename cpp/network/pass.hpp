// The forward and backward pass over one chunk of a batch, with all the memory it needs.
#pragma once

#include <vector>

#include "kernels/product.hpp"
#include "kernels/random.hpp"
#include "kernels/transfer.hpp"
#include "network/noise.hpp"
#include "network/optimizer.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

template <class Word>
struct Model {
  std::vector<Parameter<Word>> parameters;
  std::vector<Layer> layers;
  std::vector<Index> widths;  // of each layer's input, then of the output
  TrainingSettings settings;
  PanelMatrix<SumOf<Word>> noise_table;
};

struct Chunk {
  RowSelection rows;
  double gradient_scale;  // one over the rows of the whole batch
  RandomField random;
};

// Products read their factors as words; everything else is in the type of their sums.
template <class Word>
class Pass {
 public:
  using T = SumOf<Word>;

  Pass(const Model<Word>& model, Index capacity);

  // Finds every layer's input and delta, and returns the sum of the rows' weighted losses.
  double run(const Examples& examples, const Chunk& chunk, Team& team);

  // The last chunk's gradient, for a block no taller than a panel is wide.
  void gradient(const ParameterBlock& block, T* target, Write write) const;

 private:
  // The gradient of a parameter is the sum of left^T * right over the layers that use it.
  struct Term {
    const Factor<Word>* left;
    const Factor<Word>* right;
  };

  template <class Body>
  void for_row_blocks(Team& team, Index work_per_row, const Body& body) const;
  [[nodiscard]] Index task_rows(const Team& team, Index tasks_across, Index multiple) const;
  template <class Finish>
  void times_weights(Team& team, const Factor<Word>& input, const Factor<Word>& weights,
                     PanelMatrix<T>& output, const Finish& finish);
  template <class Finish>
  void times_transposed_weights(Team& team, const Factor<Word>& input, const Factor<Word>& weights,
                                PanelMatrix<T>& output, const Finish& finish);
  template <class Finish>
  void apply_weights(Team& team, const Factor<Word>& input, const Factor<Word>& weights,
                     bool transposed, PanelMatrix<T>& output, const Finish& finish);

  [[nodiscard]] Dropout<T> dropout_before(Index layer) const;
  void load(const Examples& examples, Team& team);
  void corrupt_rows(Range rows);
  void forward(Index layer, Team& team);
  double measure(const Examples& examples, Team& team);
  void trim();
  void backward(Index layer, Team& team);

  const Model<Word>& model_;
  Index first_trained_;
  Chunk chunk_{};
  // values_[i] feeds layer i; the last one holds the output and then its delta.
  std::vector<Factor<Word>> values_;
  std::vector<Factor<Word>> deltas_;  // deltas_[i] belongs to the output of layer i
  std::vector<Factor<Word>*> inputs_;
  Factor<Word> corrupted_;
  PanelMatrix<T> targets_;
  PanelMatrix<Word> transposed_;
  PanelMatrix<T> second_half_;
  Factor<Word> ones_;
  std::vector<T> losses_;
  std::vector<Index> ranking_;
  std::vector<std::vector<Term>> terms_;
};

}  // namespace eigencoder
