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
  PanelMatrix<T> bias;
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
bool apply_stage(const Stage<T>& stage, Range rows, PanelMatrix<T>& output,
                 const Product& product) {
  bool finite = true;
  for (Index panel = 0; panel < output.panels(); ++panel) {
    const Range cols = output.panel_cols(panel);
    product(stage.weights.strip(cols.begin), cols);
    if (panel == 0) finite = is_finite(output, rows);
    if (stage.bias.rows() > 0) {
      add_bias_and_activate(output, rows, cols, stage.bias, stage.activation);
    }
  }
  return finite;
}

template <class T>
bool apply_stage(const Stage<T>& stage, const PanelMatrix<T>& input, Range rows,
                 PanelMatrix<T>& output, Lookahead* lookahead) {
  return apply_stage(stage, rows, output, [&](Strip<const T> weights, Range cols) {
    multiply<T>(input, rows, {0, input.cols()}, weights, cols.size(), {output.at(0, cols.begin)},
                lookahead);
  });
}

template <class T>
bool apply_stage(const Stage<T>& stage, SparseRows<T> input, PanelMatrix<T>& output) {
  return apply_stage(stage, {0, input.rows}, output, [&](Strip<const T> weights, Range cols) {
    multiply_sparse<T>(input, weights, cols.size(), {output.at(0, cols.begin)});
  });
}

// Adds the layer's product with `row` to its bias. Returns whether the row was finite.
template <class T>
bool absorb(const PanelMatrix<T>& row, Stage<T>& stage) {
  const Activation activation = std::exchange(stage.activation, Activation::identity);
  PanelMatrix<T> bias(1, stage.weights.cols());
  const bool finite = apply_stage(stage, row, {0, 1}, bias, nullptr);
  stage.bias = std::move(bias);
  stage.activation = activation;
  return finite;
}

// A network made ready for one call's rows. With `targets`, they are loaded too, and the last
// activation is left to the loss.
template <class T>
class Pipeline {
 public:
  Pipeline(const Query& query, const Table* targets, Team& team)
      : query_(query), targets_(targets) {
    const Table& inputs = query.inputs;
    const Network& network = query.network;
    const SparseView* sparse = sole_sparse_part(inputs);
    stages_.reserve(network.layers.size());
    for (const Layer& layer : network.layers) {
      const Index uses =
          sparse != nullptr && stages_.empty() ? sparse->entries() / sparse->cols : inputs.rows;
      stages_.push_back(
          {{network.weights_of(layer), uses, team},
           layer.bias < 0 ? PanelMatrix<T>() : pack<T>(network.parameters[layer.bias]),
           layer.activation});
    }
    if (targets != nullptr) stages_.back().activation = Activation::identity;
    if (sparse != nullptr) {
      sparse_.emplace(*sparse, inputs.scaling, query.gaps);
      if (inputs.scaling.shift != nullptr) finite_ = absorb(sparse_->common_row(), stages_.front());
    }

    // Tall enough to reuse each panel of weights, low enough for wide rows to stay in cache.
    const bool cached_weights = network.work_per_row() * sizeof(T) < 400'000;
    const Index tallest = std::clamp<Index>(
        (cached_weights ? 160'000 : 600'000) / (inputs.cols * Index{sizeof(T)}), 24, 96);
    const Index blocks = round_up(ceil_div(inputs.rows, tallest), team.size());
    step_ = std::min(inputs.rows, round_up(ceil_div(inputs.rows, blocks), kTileRows));
  }

  // Calls finish(output, targets, rows) on each block. Returns whether the input was finite.
  template <class Finish>
  bool run(Team& team, Index work, const Finish& finish) {
    std::vector<Workspace<T>> workspaces(team.size());
    team.run(ceil_div(query_.inputs.rows, step_), work, [&](Index task, int thread) {
      Workspace<T>& space = workspaces[thread];
      if (space.outputs.empty()) allocate(space);
      if (!forward(task, space)) finite_ = false;
      finish(space.outputs.back(), input_is_target() ? space.input : space.targets, block(task));
    });
    return finite_;
  }

 private:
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

  bool forward(Index task, Workspace<T>& space) const {
    const Table& inputs = query_.inputs;
    const Range rows{0, block(task).size()};
    const Index tiles =
        ceil_div(step_ * query_.network.work_per_row(), kTileRows * kPanelWidth<T> * 256);
    Lookahead lookahead(memory_of(inputs, block(task + 1)), tiles);
    bool finite = true;
    if (sparse_) {
      finite =
          apply_stage(stages_[0], sparse_->read(block(task), space.sparse_input), space.outputs[0]);
    } else {
      gather(inputs, {block(task)}, {0, inputs.cols}, space.input);
      if (query_.gaps) fill_gaps(space.input, rows);
      finite = apply_stage(stages_[0], space.input, rows, space.outputs[0], &lookahead);
    }
    for (std::size_t i = 1; i < stages_.size(); ++i) {
      finite &= apply_stage(stages_[i], space.outputs[i - 1], rows, space.outputs[i], &lookahead);
    }
    if (space.targets.rows() > 0)
      gather(*targets_, {block(task)}, {0, targets_->cols}, space.targets);
    return finite;
  }

  const Query& query_;
  const Table* targets_;
  std::vector<Stage<T>> stages_;
  std::optional<SparseInput<T>> sparse_;
  Index step_ = 0;
  std::atomic<bool> finite_ = true;
};

template <class T, class Finish>
bool run_blocks(const Query& query, const Table* targets, Resources resources,
                const Finish& finish) {
  const Index work = query.inputs.rows * (query.network.work_per_row() +
                                          16 * (query.inputs.cols + query.network.outputs() + 8));
  Team team(resources_for(work, resources));
  return Pipeline<T>(query, targets, team).run(team, work, finish);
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
