#include "network/inference.hpp"

#include <atomic>

#include "kernels/product.hpp"
#include "kernels/transfer.hpp"
#include "network/loss.hpp"
#include "network/noise.hpp"

namespace eigencoder {
namespace {

// A layer's weights as the right operand. Packing them would cost more than a product with a few
// rows, so for those the columns that fill whole vectors are read where they lie.
template <class T>
class Weights {
 public:
  Weights(const DenseView& matrix, Index rows) : matrix_(matrix) {
    if (has_plain_rows<T>(matrix) && rows <= 2 * kTileRows) {
      in_place_ = matrix.cols % kLanes<T> == 0 ? matrix.cols
                                               : matrix.cols / kPanelWidth<T> * kPanelWidth<T>;
    }
    if (in_place_ < matrix.cols) {
      packed_ = PanelMatrix<T>(matrix.rows, matrix.cols - in_place_);
      gather(matrix, {0, matrix.rows}, {in_place_, matrix.cols}, packed_);
    }
  }

  [[nodiscard]] Index cols() const { return matrix_.cols; }

  [[nodiscard]] Strip<const T> strip(Index col) const {
    if (col >= in_place_) return {packed_.at(0, col - in_place_)};
    return plain_rows<T>(matrix_, 0, col);
  }

 private:
  DenseView matrix_;
  Index in_place_ = 0;
  PanelMatrix<T> packed_;
};

template <class T>
struct Stage {
  Weights<T> weights;
  PanelMatrix<T> bias;
  Activation activation;
};

// One thread's memory.
template <class T>
struct Workspace {
  std::vector<PanelMatrix<T>> values;  // the input, then each layer's output
  PanelMatrix<T> targets;
};

// A value that is not finite spoils every sum in its row, so one column of a product tells.
template <class T>
bool is_finite(const PanelMatrix<T>& product, Range rows) {
  bool finite = true;
  for (Index row = 0; row < rows.size(); ++row) finite &= std::isfinite(*product.at(row, 0));
  return finite;
}

template <class T>
std::vector<Stage<T>> prepare_stages(const Network& network, Index rows) {
  std::vector<Stage<T>> stages;
  stages.reserve(network.layers.size());
  for (const Layer& layer : network.layers) {
    stages.push_back({{network.weights_of(layer), rows},
                      layer.bias < 0 ? PanelMatrix<T>() : pack<T>(network.parameters[layer.bias]),
                      layer.activation});
  }
  return stages;
}

// Returns whether the input was finite.
template <class T>
bool apply_stage(const Stage<T>& stage, const PanelMatrix<T>& input, Range rows,
                 PanelMatrix<T>& output, Lookahead& lookahead) {
  bool finite = true;
  for (Index panel = 0; panel < output.panels(); ++panel) {
    const Range cols = output.panel_cols(panel);
    multiply<T>(input, rows, {0, input.cols()}, stage.weights.strip(cols.begin), cols.size(),
                {output.at(0, cols.begin)}, &lookahead);
    if (panel == 0) finite = is_finite(output, rows);
    if (stage.bias.rows() > 0)
      add_bias_and_activate(output, rows, cols, stage.bias, stage.activation);
  }
  return finite;
}

// Calls finish(workspace, rows) on each block. With `targets`, they are loaded too, and the last
// activation is left to the loss.
template <class T, class Finish>
bool run_blocks(const Query& query, const Table* targets, Resources resources,
                const Finish& finish) {
  const Table& inputs = query.inputs;
  std::vector<Stage<T>> stages = prepare_stages<T>(query.network, inputs.rows);
  if (targets != nullptr) stages.back().activation = Activation::identity;

  const Index work = inputs.rows * (query.network.work_per_row() + 16 * inputs.cols);
  Team team(resources_for(work, resources));
  // Tall enough to reuse each panel of weights, low enough for wide rows to stay in cache.
  const bool cached_weights = query.network.work_per_row() * sizeof(T) < 400'000;
  const Index tallest = std::clamp<Index>(
      (cached_weights ? 160'000 : 600'000) / (inputs.cols * Index{sizeof(T)}), 24, 96);
  const Index step = std::min(
      inputs.rows, round_up(std::min(tallest, ceil_div(inputs.rows, team.size())), kTileRows));
  const Index tiles =
      ceil_div(step * query.network.work_per_row(), kTileRows * kPanelWidth<T> * 256);
  std::vector<Workspace<T>> workspaces(team.size());
  std::atomic<bool> finite = true;
  team.run(ceil_div(inputs.rows, step), work, [&](Index task, int thread) {
    Workspace<T>& space = workspaces[thread];
    if (space.values.empty()) {
      space.values.reserve(stages.size() + 1);
      space.values.emplace_back(step, inputs.cols);
      for (const Stage<T>& stage : stages) space.values.emplace_back(step, stage.weights.cols());
      if (targets != nullptr) space.targets = PanelMatrix<T>(step, query.network.outputs());
    }
    const Range block = nth_block(task, step, inputs.rows);
    const Range rows{0, block.size()};
    gather(inputs, {block}, {0, inputs.cols}, space.values.front());
    if (targets != nullptr) gather(*targets, {block}, {0, targets->cols}, space.targets);
    if (query.gaps) fill_gaps(space.values.front(), rows);
    Lookahead lookahead(memory_of(inputs, nth_block(task + 1, step, inputs.rows)), tiles);
    for (std::size_t i = 0; i < stages.size(); ++i) {
      if (!apply_stage(stages[i], space.values[i], rows, space.values[i + 1], lookahead))
        finite = false;
    }
    finish(space, block);
  });
  return finite;
}

}  // namespace

bool predict(const Query& query, Scaling undo, const Output& output, Resources resources) {
  const bool softmax = query.network.layers.back().activation == Activation::softmax;
  return with_float_type(query.precision, [&]<class T>(T /*type*/) {
    return run_blocks<T>(query, nullptr, resources, [&](Workspace<T>& space, Range block) {
      for (Index row = 0; softmax && row < block.size(); ++row) {
        softmax_row(space.values.back(), row);
      }
      unpack(space.values.back(), output, block, undo);
    });
  });
}

bool row_losses(const Query& query, const Table& targets, Loss loss,
                const DenseView& column_weights, double* losses, Resources resources) {
  const Activation activation = query.network.layers.back().activation;
  return with_float_type(query.precision, [&]<class T>(T /*type*/) {
    const bool weighted = column_weights.rows > 0;
    const PanelMatrix<T> weights = weighted ? pack<T>(column_weights) : PanelMatrix<T>();
    return run_blocks<T>(query, targets.parts.empty() ? &query.inputs : &targets, resources,
                         [&](Workspace<T>& space, Range block) {
                           for (Index row = 0; row < block.size(); ++row) {
                             losses[block.begin + row] =
                                 row_loss(loss, activation, space.values.back(), space.targets, row,
                                          T{0}, weighted ? &weights : nullptr);
                           }
                         });
  });
}

}  // namespace eigencoder
