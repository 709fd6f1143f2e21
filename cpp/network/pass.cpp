#include "network/pass.hpp"

#include <numeric>

#include "network/loss.hpp"

namespace eigencoder {
namespace {

// An element-wise step costs about as much as this many multiply-adds in a product.
constexpr Index kElementWork = 16;

template <class T>
bool is_halved(const PanelMatrix<T>& weights) {
  return weights.cols() >= 256 && weights.rows() >= 64;
}

}  // namespace

template <class Word>
Pass<Word>::Pass(const Model<Word>& model, Index capacity)
    : model_(model),
      first_trained_(model.settings.frozen_layers),
      targets_(capacity, model.widths.back()),
      losses_(capacity),
      ranking_(capacity),
      terms_(model.parameters.size()) {
  const Index depth = std::ssize(model.layers);
  const auto factor = [=](Index cols) { return Factor<Word>(PanelMatrix<T>(capacity, cols)); };
  for (const Index width : model.widths) values_.push_back(factor(width));
  for (Factor<Word>& value : values_) inputs_.push_back(&value);
  const TrainingSettings& settings = model.settings;
  if (settings.noise != Noise::none || settings.gaps || model.layers[first_trained_].dropout > 0) {
    corrupted_ = factor(model.widths[first_trained_]);
    inputs_[first_trained_] = &corrupted_;
  }
  ones_ = factor(1);
  ones_.fill(1);
  ones_.refresh({0, capacity}, {0, 1});

  deltas_.resize(depth - 1);
  for (Index i = first_trained_; i < depth; ++i) {
    const Layer& layer = model.layers[i];
    if (i + 1 < depth) deltas_[i] = factor(model.widths[i + 1]);
    const Factor<Word>* delta = i + 1 < depth ? &deltas_[i] : &values_.back();
    terms_[layer.weights].push_back(layer.transposed ? Term{delta, inputs_[i]}
                                                     : Term{inputs_[i], delta});
    terms_[layer.bias].push_back({&ones_, delta});
  }
  Index tallest = 0;
  Index widest = 0;
  for (const Layer& layer : model.layers) {
    const PanelMatrix<T>& weights = model.parameters[layer.weights].value;
    tallest = std::max(tallest, weights.cols());
    if (is_halved(weights)) widest = std::max(widest, weights.rows());
  }
  second_half_ = PanelMatrix<T>(capacity, widest);
  transposed_ = PanelMatrix<Word>(words_for<Word>(tallest), capacity);
}

template <class Word>
template <class Body>
void Pass<Word>::for_row_blocks(Team& team, Index work_per_row, const Body& body) const {
  const Index rows = chunk_.rows.size();
  if (team.size() == 1) return body(Range{0, rows});
  const Index step = std::min<Index>(round_up(ceil_div(rows, team.size()), 2), 32);
  team.run(ceil_div(rows, step), rows * work_per_row,
           [&](Index task, int /*thread*/) { body(nth_block(task, step, rows)); });
}

// The height of a product's tasks: rows are split only where the panels are too few to share.
template <class Word>
Index Pass<Word>::task_rows(const Team& team, Index tasks_across, Index multiple) const {
  constexpr Index kTallestTask = 256;
  const Index rows = chunk_.rows.size();
  if (team.size() == 1) return kTallestTask;
  const Index wanted = ceil_div(Index{2} * team.size(), tasks_across);
  return round_up(ceil_div(rows, std::max(wanted, ceil_div(rows, kTallestTask))), multiple);
}

// output = input * weights, with finish(rows, cols) called on each block while it is in cache.
template <class Word>
template <class Finish>
void Pass<Word>::times_weights(Team& team, const Factor<Word>& input, const Factor<Word>& weights,
                               PanelMatrix<T>& output, const Finish& finish) {
  const Index rows = chunk_.rows.size();
  const Index step = task_rows(team, output.panels(), 2);
  const Index parts = ceil_div(rows, step);
  team.run(parts * output.panels(), rows * input.cols() * output.cols(),
           [&](Index task, int /*thread*/) {
             const Range part = nth_block(task % parts, step, rows);
             const Range cols = output.panel_cols(task / parts);
             multiply<Word>(input.across(), part, {0, input.across().cols()},
                            {weights.down().at(0, cols.begin)}, cols.size(),
                            {output.at(part.begin, cols.begin)});
             finish(part, cols);
           });
}

// output = input * weights^T. Weights are never repacked: they become the left operand, and the far
// smaller activations are transposed instead. A large product is summed in two halves, so that each
// thread reads only the weights that it updates; cores that trade them lose a third of their speed.
template <class Word>
template <class Finish>
void Pass<Word>::times_transposed_weights(Team& team, const Factor<Word>& input,
                                          const Factor<Word>& weights, PanelMatrix<T>& output,
                                          const Finish& finish) {
  constexpr Index kWidth = kPanelWidth<T>;
  const Index rows = chunk_.rows.size();
  const PanelMatrix<Word>& words = input.across();
  const Index depth = words.cols();
  team.run(words.panels(), rows * depth * kElementWork, [&](Index panel, int /*thread*/) {
    transpose(words, {0, rows}, words.panel_cols(panel), transposed_);
  });
  const Index halves = is_halved(weights) ? 2 : 1;
  const Index half_depth = ceil_div(words.panels(), halves) * kWidth;
  const Index panels = output.panels();
  const Index step = task_rows(team, halves * panels, kWidth);
  const Index parts = ceil_div(rows, step);
  team.run(halves * panels * parts, rows * depth * output.cols(), [&](Index task, int /*thread*/) {
    const Index half = task / (panels * parts);
    const Range part = nth_block(task % parts, step, rows);
    const Range cols = output.panel_cols(task / parts % panels);
    Square<T> square;
    // Rows that the product does not write must not reach the padding as denormals or NaN.
    std::fill(square.begin() + cols.size() * kWidth,
              square.begin() + round_up(cols.size(), kLanes<T>) * kWidth, T{0});
    for (Index row = part.begin; row < part.end; row += kWidth) {
      const Index count = std::min(kWidth, part.end - row);
      multiply<Word>(weights.across(), cols, nth_block(half, half_depth, depth),
                     {transposed_.at(0, row)}, count, {square.data()});
      transpose_strip(square.data(), cols.size(), count,
                      (half == 0 ? output : second_half_).at(row, cols.begin));
    }
    if (halves == 1) finish(part, cols);
  });
  if (halves == 1) return;
  team.run(panels, rows * output.cols() * kElementWork, [&](Index panel, int /*thread*/) {
    const Range cols = output.panel_cols(panel);
    T* total = output.at(0, cols.begin);
    const T* second = second_half_.at(0, cols.begin);
#pragma omp simd
    for (Index i = 0; i < rows * kWidth; ++i) total[i] += second[i];
    finish(Range{0, rows}, cols);
  });
}

template <class Word>
template <class Finish>
void Pass<Word>::apply_weights(Team& team, const Factor<Word>& input, const Factor<Word>& weights,
                               bool transposed, PanelMatrix<T>& output, const Finish& finish) {
  transposed ? times_transposed_weights(team, input, weights, output, finish)
             : times_weights(team, input, weights, output, finish);
}

template <class Word>
Dropout<SumOf<Word>> Pass<Word>::dropout_before(Index layer) const {
  const bool applies = layer >= first_trained_ && layer < std::ssize(model_.layers);
  const double rate = applies ? model_.layers[layer].dropout : 0;
  return {rate, chunk_.random.split(layer + 1), model_.widths[layer]};
}

template <class Word>
void Pass<Word>::corrupt_rows(Range rows) {
  if (inputs_[first_trained_] != &corrupted_) return;
  corrupt(values_[first_trained_], rows, model_.settings.noise, model_.noise_table,
          chunk_.random.split(0), corrupted_);
  dropout_before(first_trained_).apply(corrupted_, rows, {0, corrupted_.cols()});
}

template <class Word>
void Pass<Word>::load(const Examples& examples, Team& team) {
  PanelMatrix<T>& data = values_.front();
  for_row_blocks(team, data.cols() * kElementWork, [&](Range rows) {
    const RowSelection selected = chunk_.rows.slice(rows);
    gather(examples.inputs, selected, {0, data.cols()}, data, rows.begin);
    gather(examples.targets, selected, {0, examples.targets.cols}, targets_, rows.begin);
    if (first_trained_ == 0) {
      corrupt_rows(rows);
    } else if (model_.settings.gaps) {
      fill_gaps(data, rows);
    }
    inputs_.front()->refresh(rows, {0, data.cols()});
  });
}

template <class Word>
void Pass<Word>::forward(Index layer, Team& team) {
  const Layer& spec = model_.layers[layer];
  Factor<Word>& output = values_[layer + 1];
  const bool last = &output == &values_.back();
  // The loss applies the last activation, and corrupt_rows the first dropout.
  const Activation activation = last ? Activation::identity : spec.activation;
  const Dropout<T> dropout = dropout_before(layer + 1);
  apply_weights(team, *inputs_[layer], model_.parameters[spec.weights].value, spec.transposed,
                output, [&](Range rows, Range cols) {
                  add_bias_and_activate(output, rows, cols,
                                        model_.parameters[spec.bias].value.at(0, cols.begin),
                                        activation);
                  if (layer >= first_trained_) dropout.apply(output, rows, cols);
                  if (!last) output.refresh(rows, cols);
                });
  if (inputs_[layer + 1] == &corrupted_) {
    for_row_blocks(team, output.cols() * kElementWork, [&](Range rows) {
      corrupt_rows(rows);
      corrupted_.refresh(rows, {0, output.cols()});
    });
  }
}

template <class Word>
double Pass<Word>::measure(const Examples& examples, Team& team) {
  Factor<Word>& output = values_.back();
  const PanelMatrix<T>& targets =
      examples.targets.parts.empty() ? values_[first_trained_] : targets_;
  const auto weight = [&](Index row) {
    return examples.weights ? examples.weights[chunk_.rows[row]] : 1.0;
  };
  for_row_blocks(team, output.cols() * kElementWork, [&](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row) {
      losses_[row] = row_loss(model_.settings.loss, model_.layers.back().activation, output,
                              targets, row, static_cast<T>(weight(row) * chunk_.gradient_scale));
    }
    output.refresh(rows, {0, output.cols()});
  });
  double total = 0;
  for (Index row = 0; row < chunk_.rows.size(); ++row) total += weight(row) * losses_[row];
  // NaN has no rank, and the caller is about to report it.
  if (model_.settings.trim_fraction > 0 && !std::isnan(total)) trim();
  return total;
}

template <class Word>
void Pass<Word>::trim() {
  const Index rows = chunk_.rows.size();
  const auto ignored =
      static_cast<Index>(model_.settings.trim_fraction * static_cast<double>(rows));
  const std::span ranking(ranking_.data(), rows);
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::nth_element(ranking, ranking.begin() + ignored, std::greater{},
                           [&](Index row) { return losses_[row]; });
  Factor<Word>& delta = values_.back();
  for (const Index row : ranking.first(ignored)) {
    for (Index col = 0; col < delta.cols(); col += kLanes<T>) delta.store(row, col, T{0});
  }
  delta.refresh({0, rows}, {0, delta.cols()});
}

// From the delta of `layer` to the delta of the one below.
template <class Word>
void Pass<Word>::backward(Index layer, Team& team) {
  const Layer& spec = model_.layers[layer];
  const Factor<Word>& above = layer < std::ssize(deltas_) ? deltas_[layer] : values_.back();
  const PanelMatrix<T>& value = values_[layer];
  Factor<Word>& delta = deltas_[layer - 1];
  const Dropout<T> dropout = dropout_before(layer);
  apply_weights(team, above, model_.parameters[spec.weights].value, !spec.transposed, delta,
                [&](Range rows, Range cols) {
                  dropout.apply(delta, rows, cols);
                  const Vec<T> undo_boost = dropout.kept_share();
                  with_activation(model_.layers[layer - 1].activation, [&]<Activation Kind> {
                    for_each_vector<T>(
                        rows, cols,
                        [undo_boost, x = value.view(), g = delta.view()](Index row, Index col) {
                          const Vec<T> y = x.load(row, col) * undo_boost;
                          g.store(row, col, through_activation<Kind>(g.load(row, col), y));
                        });
                  });
                  delta.refresh(rows, cols);
                });
}

template <class Word>
double Pass<Word>::run(const Examples& examples, const Chunk& chunk, Team& team) {
  chunk_ = chunk;
  const Index depth = std::ssize(model_.layers);
  load(examples, team);
  for (Index layer = 0; layer < depth; ++layer) forward(layer, team);
  const double loss = measure(examples, team);
  for (Index layer = depth - 1; layer > first_trained_; --layer) backward(layer, team);
  return loss;
}

template <class Word>
void Pass<Word>::gradient(const ParameterBlock& block, T* target, Write write) const {
  // Both halves of a tied gradient are one product over the stacked batch.
  std::array<PanelPair<Word>, 2> pairs;
  std::size_t count = 0;
  for (const Term& term : terms_[block.parameter]) {
    pairs.at(count++) = {term.left->down().at(0, block.rows.begin),
                         term.right->down().at(0, block.cols.begin)};
  }
  multiply_transposed<Word>({pairs.data(), count}, words_for<Word>(chunk_.rows.size()),
                            block.rows.size(), block.cols.size(), {target}, write);
}

template class Pass<float>;
template class Pass<double>;
#ifdef __AVX512BF16__
template class Pass<BfloatWord>;
#endif

}  // namespace eigencoder
