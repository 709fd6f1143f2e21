#include "network/inference.hpp"

#include <atomic>
#include <optional>
#include <utility>

#include "kernels/right_factor.hpp"
#include "network/loss.hpp"
#include "network/noise.hpp"
#include "network/sparse_input.hpp"

namespace eigencoder {
namespace {

template <class T>
struct Stage {
  RightFactor<T> weights;
  std::optional<RightFactor<T>> bias;
  Activation activation;
};

// One thread's memory.
template <class T>
struct Workspace {
  PanelMatrix<T> input;
  SparseBlock<T> sparse_input;
  std::vector<PanelMatrix<T>> outputs;
  PanelMatrix<T> targets;
};

// A value that is not finite spoils every sum in its row, so one column of a product tells.
template <class T>
bool is_finite(const PanelMatrix<T>& product, Range rows) {
  bool finite = true;
  for (Index row = 0; row < rows.size(); ++row) finite &= std::isfinite(*product.at(row, 0));
  return finite;
}

// Makes each panel of the output by product(weights, cols). Returns whether the input was finite.
template <class T, class Product>
bool apply_stage(const Stage<T>& stage, Range rows, Index depth, PanelMatrix<T>& output, Team& crew,
                 const Product& product) {
  bool finite = true;
  const Index work = (rows.size() + kWeightReadWork) * depth * output.cols();
  crew.run(output.panels(), work, [&](Index panel, int /*thread*/) {
    const Range cols = output.panel_cols(panel);
    stage.weights.with_strip(cols, [&](Strip<const T> weights) { product(weights, cols); });
    if (panel == 0) finite = is_finite(output, rows);
    if (!stage.bias) return;
    stage.bias->with_strip(cols, [&](Strip<const T> bias) {
      add_bias_and_activate(output, rows, cols, bias.data, stage.activation);
    });
  });
  return finite;
}

template <class T>
bool apply_stage(const Stage<T>& stage, const PanelMatrix<T>& input, Range rows,
                 PanelMatrix<T>& output, Team& crew, Lookahead* lookahead) {
  return apply_stage(stage, rows, input.cols(), output, crew,
                     [&](Strip<const T> weights, Range cols) {
                       multiply<T>(input, rows, {0, input.cols()}, weights, cols.size(),
                                   {output.at(0, cols.begin)}, lookahead);
                     });
}

template <class T>
bool apply_stage(const Stage<T>& stage, SparseRows<T> input, PanelMatrix<T>& output, Team& crew) {
  const Index depth = input.starts[input.rows] / input.rows;
  return apply_stage(stage, {0, input.rows}, depth, output, crew,
                     [&](Strip<const T> weights, Range cols) {
                       multiply_sparse<T>(input, weights, cols.size(), {output.at(0, cols.begin)});
                     });
}

// Adds the layer's product with `row` to its bias. Returns whether the row was finite.
template <class T>
bool absorb(const PanelMatrix<T>& row, Stage<T>& stage, Team& team) {
  const Activation activation = std::exchange(stage.activation, Activation::identity);
  PanelMatrix<T> bias(1, stage.weights.cols(), Contents::unset);
  const bool finite = apply_stage(stage, row, {0, 1}, bias, team, nullptr);
  stage.bias.emplace(std::move(bias));
  stage.activation = activation;
  return finite;
}

// A network made ready for one call's rows. With `targets`, they are loaded too, and the last
// activation is left to the loss.
template <class T>
class Pipeline {
 public:
  Pipeline(const Query& query, const Table* targets, Team& team)
      : query_(query), targets_(targets), step_(block_height(query, team)) {
    const Table& inputs = query.inputs;
    const Network& network = query.network;
    const SparseView* sparse = sole_sparse_part(inputs);
    stages_.reserve(network.layers.size());
    for (const Layer& layer : network.layers) {
      const bool reads_sparse = sparse != nullptr && stages_.empty();
      Stage<T>& stage = stages_.emplace_back(
          Stage<T>{RightFactor<T>(network.weights_of(layer)), {}, layer.activation});
      if (layer.bias >= 0) stage.bias.emplace(network.parameters[layer.bias]);
      if (step_ == inputs.rows && !reads_sparse) continue;
      stage.weights.prepare(reads_sparse ? sparse->entries() / sparse->cols : inputs.rows, team);
      if (stage.bias) stage.bias->prepare(1, team);
    }
    if (targets != nullptr) stages_.back().activation = Activation::identity;
    if (sparse != nullptr) {
      sparse_.emplace(*sparse, inputs.scaling, query.gaps);
      if (inputs.scaling.shift != nullptr) {
        finite_ = absorb(sparse_->common_row(), stages_.front(), team);
      }
    }
  }

  // Calls finish(output, targets, rows) on each block. Returns whether the input was finite.
  template <class Finish>
  bool run(Team& team, const Finish& finish) {
    const auto carry = [&](Index task, Workspace<T>& space, Team& crew) {
      if (space.outputs.empty()) allocate(space);
      if (!forward(task, space, crew)) finite_ = false;
      finish(space.outputs.back(), input_is_target() ? space.input : space.targets, block(task));
    };
    if (step_ == query_.inputs.rows) {
      Workspace<T> space;
      carry(0, space, team);
      return finite_;
    }
    std::vector<Workspace<T>> workspaces(team.size());
    team.run(ceil_div(query_.inputs.rows, step_), query_.work(), [&](Index task, int thread) {
      Team alone;
      carry(task, workspaces[thread], alone);
    });
    return finite_;
  }

 private:
  // The threads take blocks of rows, or share the panels of a lone block. Few rows make one block
  // if the weights are wide, since each thread then reads only its own part of them.
  static Index block_height(const Query& query, const Team& team) {
    const Index rows = query.inputs.rows;
    const Index weights = query.network.work_per_row();
    if (rows <= kTileRows) return rows;
    Index unshared = 0;
    for (const Layer& layer : query.network.layers) {
      const DenseView matrix = query.network.weights_of(layer);
      unshared += matrix.rows * std::min(matrix.cols, kPanelWidth<T>);
    }
    if (rows <= 4 * kTileRows && 2 * unshared <= weights) return rows;
    // Tall enough to reuse each panel of weights, low enough for wide rows to stay in cache.
    const Index bytes = weights * sizeof(T) < 400'000 ? 160'000 : 600'000;
    const Index tallest = std::clamp<Index>(bytes / (query.inputs.cols * Index{sizeof(T)}), 24, 96);
    const Index blocks = round_up(ceil_div(rows, tallest), team.size());
    return std::min(rows, round_up(ceil_div(rows, blocks), kTileRows));
  }

  [[nodiscard]] Range block(Index task) const { return nth_block(task, step_, query_.inputs.rows); }

  void allocate(Workspace<T>& space) const {
    if (!sparse_) space.input = PanelMatrix<T>(step_, query_.inputs.cols, Contents::unset);
    space.outputs.reserve(stages_.size());
    for (const Stage<T>& stage : stages_) {
      space.outputs.emplace_back(step_, stage.weights.cols(), Contents::unset);
    }
    if (targets_ != nullptr && !input_is_target()) {
      space.targets = PanelMatrix<T>(step_, targets_->cols, Contents::unset);
    }
  }

  [[nodiscard]] bool input_is_target() const {
    return targets_ == &query_.inputs && !sparse_ && !query_.gaps;
  }

  bool forward(Index task, Workspace<T>& space, Team& crew) const {
    const Table& inputs = query_.inputs;
    const Range rows{0, block(task).size()};
    const Index tiles =
        ceil_div(step_ * query_.network.work_per_row(), kTileRows * kPanelWidth<T> * 256);
    Lookahead next_block(memory_of(inputs, block(task + 1)), tiles);
    Lookahead* lookahead = step_ < inputs.rows ? &next_block : nullptr;
    bool finite = true;
    if (sparse_) {
      finite = apply_stage(stages_[0], sparse_->read(block(task), space.sparse_input),
                           space.outputs[0], crew);
    } else {
      gather(inputs, {block(task)}, {0, inputs.cols}, space.input);
      if (query_.gaps) fill_gaps(space.input, rows);
      finite = apply_stage(stages_[0], space.input, rows, space.outputs[0], crew, lookahead);
    }
    for (std::size_t i = 1; i < stages_.size(); ++i) {
      finite &=
          apply_stage(stages_[i], space.outputs[i - 1], rows, space.outputs[i], crew, lookahead);
    }
    if (space.targets.rows() > 0)
      gather(*targets_, {block(task)}, {0, targets_->cols}, space.targets);
    return finite;
  }

  const Query& query_;
  const Table* targets_;
  Index step_;
  std::vector<Stage<T>> stages_;
  std::optional<SparseInput<T>> sparse_;
  std::atomic<bool> finite_ = true;
};

template <class T, class Finish>
bool run_blocks(const Query& query, const Table* targets, Resources resources,
                const Finish& finish) {
  Team team(resources_for(query.work(), resources));
  return Pipeline<T>(query, targets, team).run(team, finish);
}

}  // namespace

bool predict(const Query& query, Scaling undo, const Output& output, Resources resources) {
  const bool softmax = query.network.layers.back().activation == Activation::softmax;
  return with_float_type(query.precision, [&]<class T>(T /*type*/) {
    return run_blocks<T>(
        query, nullptr, resources,
        [&](PanelMatrix<T>& values, const PanelMatrix<T>& /*targets*/, Range block) {
          if (softmax) softmax_rows(values, block.size());
          unpack(values, output, block, undo);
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
                         [&](PanelMatrix<T>& values, const PanelMatrix<T>& expected, Range block) {
                           for (Index row = 0; row < block.size(); ++row) {
                             losses[block.begin + row] =
                                 row_loss(loss, activation, values, expected, row, T{0},
                                          weighted ? &weights : nullptr);
                           }
                         });
  });
}

}  // namespace eigencoder
