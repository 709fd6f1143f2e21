#include "network/trainer.hpp"

#include <optional>

#include "network/optimizer.hpp"
#include "network/program.hpp"
#include "runtime/float_mode.hpp"

namespace eigencoder {
namespace {

// How a batch is cut up. It depends on the shapes alone, and so does the order of every sum.
struct Plan {
  Index chunk_rows;
  // With one lane, the threads share each chunk. With more, each lane works through its own chunks
  // and keeps its own gradient: a narrow network has too few panels to share.
  Index lanes;

  // A tiny step gives a second thread nothing worth its wait.
  bool shared;

  Plan(const TrainingSettings& settings, Work row, Index picture_bytes) {
    const Index batch = settings.batch_size;
    constexpr Index kNarrowWeights = 40'000;
    constexpr Index kSmallestSharedStep = 200'000;
    constexpr Index kMostLanes = 16;
    shared = batch * row.total >= kSmallestSharedStep;
    // A lane's gradient costs about as much as ten of its rows.
    const bool narrow = row.weights <= kNarrowWeights && batch >= 64 && shared;
    const Index chunks = narrow ? 2 * ceil_div(batch, 256) : ceil_div(batch, 256);
    // Trimming ranks the whole batch at once.
    chunk_rows = settings.trim_fraction > 0 ? batch : ceil_div(batch, chunks);
    lanes = narrow ? std::min(ceil_div(batch, chunk_rows), kMostLanes) : 1;
    if (picture_bytes == 0 || settings.trim_fraction > 0) return;
    // Two threads do best with a lane each. A chunk's pictures should stay in the last cache.
    constexpr Index kChunkBytes = 4L * 1024 * 1024;
    lanes = std::min<Index>(batch, 2);
    const Index tallest = std::max<Index>(1, kChunkBytes / picture_bytes);
    chunk_rows = ceil_div(batch, round_up(ceil_div(batch, tallest), lanes));
  }
};

// The sum of squares of after - before in the first rows, over that of before.
template <class T>
double relative_change(const std::vector<const PanelMatrix<T>*>& before,
                       const std::vector<const PanelMatrix<T>*>& after, Index rows) {
  Vec<T> change = T{0};
  Vec<T> size = T{0};
  for (std::size_t i = 0; i < before.size(); ++i) {
    const Index cols = before[i]->cols();
    for_each_vector<T>({0, rows}, {0, cols}, [&](Index row, Index col) {
      const Vec<T> inside = Vec<T>::first_lanes(cols - col);
      const Vec<T> value = inside & before[i]->load(row, col);
      const Vec<T> difference = (inside & after[i]->load(row, col)) - value;
      change = fma(difference, difference, change);
      size = fma(value, value, size);
    });
  }
  return sum(change) / std::max(sum(size), std::numeric_limits<T>::min());
}

template <class Word>
class PanelTrainer final : public Trainer {
 public:
  using T = SumOf<Word>;

  PanelTrainer(const Graph& graph, std::span<const DenseView> tensors, std::span<const Role> roles,
               const Examples& examples, const TrainingSettings& settings)
      : settings_(settings),
        parameters_(tensors.size()),
        packed_(tensors.size()),
        program_(graph, {tensors, roles, packed_}, examples, settings.trim_fraction),
        work_per_row_(std::max<Index>(1, program_.work().weights + program_.work().sliding)),
        plan_(settings, program_.work(), program_.picture_bytes()),
        penalty_(settings) {
    for (Index i = 0; i < std::ssize(tensors); ++i) {
      Parameter<Word>& parameter = parameters_[i];
      parameter.value = Factor<Word>(pack<T>(tensors[i]));
      packed_[i] = &parameter.value;
      if (roles[i] == Role::fixed) continue;
      parameter.velocity = PanelMatrix<T>(tensors[i].rows, tensors[i].cols);
      parameter.mean_square = PanelMatrix<T>(tensors[i].rows, tensors[i].cols);
      parameter.penalised = roles[i] >= Role::penalised;
      parameter.orthogonal = roles[i] == Role::orthogonal;
      if (parameter.orthogonal) orthogonal_.push_back(i);
      trained_.push_back(i);
      add_blocks(i);
    }
    // A thread then updates the panels that it multiplies by, and they stay in its cache.
    std::ranges::stable_sort(blocks_, {}, [&](const ParameterBlock& block) {
      constexpr Index kSlices = 8;
      return block.cols.begin * kSlices / parameters_[block.parameter].value.cols();
    });
    for (const ParameterBlock& block : blocks_) {
      first_squares_.push_back(first_squares_.back() + ceil_div(block.rows.size(), kWidth));
    }
    if constexpr (kNumbersPerWord<Word> > 1) {
      unrounded_values_.assign(packed_.begin(), packed_.end());
      unrounded_.emplace(graph, Tensors<T>{tensors, roles, unrounded_values_}, examples,
                         settings.trim_fraction);
    }
    Team alone;
    program_.prepare({settings.batch_size, plan_.chunk_rows}, alone);
    lanes_.resize(plan_.lanes);
    for (Lane& lane : lanes_) lane.frame = program_.frame(plan_.chunk_rows);
    if (plan_.chunk_rows < settings.batch_size || !orthogonal_.empty()) allocate_gradients();
  }

  double train(const Examples& examples, std::span<const std::int64_t> order,
               std::span<const double> rates, Index steps_taken, Resources resources) override {
    const FlushDenormals flush;
    const Index batch_size = settings_.batch_size;
    if (!plan_.shared) resources.threads = 1;
    Team team(resources_for(3 * std::ssize(order) * work_per_row_, resources));
    double loss = 0;
    for (Index step = 0; step < std::ssize(rates) && std::isfinite(loss); ++step) {
      const RowSelection batch{nth_block(step, batch_size, std::ssize(order)), order.data()};
      const RowSelection next{
          {batch.range.end, std::min(batch.range.end + batch_size, std::ssize(order))},
          order.data()};
      const RandomField random = RandomField(settings_.seed).split(steps_taken + step);
      const Update<T> update(settings_, rates[step], steps_taken + step + 1);
      program_.read_weights(team);
      loss += batch.size() <= plan_.chunk_rows && orthogonal_.empty()
                  ? fused_step(examples, batch, next, random, update, team)
                  : chunked_step(examples, batch, random, update, team);
      if (step % kStepsPerCheck == 0 || program_.work().sliding > 0) team.checkpoint();
    }
    return loss;
  }

  double gradients(const Examples& examples, std::span<const Output> outputs,
                   Resources resources) override {
    allocate_gradients();
    Team team(resources_for(3 * examples.inputs.rows * work_per_row_, resources));
    program_.read_weights(team);
    const double loss =
        accumulate(examples, {{0, examples.inputs.rows}}, RandomField(settings_.seed), team,
                   [](const ParameterBlock& /*block*/, const T* /*gradient*/) {});
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      unpack(lanes_.front().gradients[trained_[i]], outputs[i], {0, outputs[i].rows});
    }
    return loss;
  }

  double rounding_share(const Examples& examples, std::span<const std::int64_t> rows,
                        Resources resources) override {
    if (!unrounded_) return 0;
    const FlushDenormals flush;
    const Index count = std::min(std::ssize(rows), plan_.chunk_rows);
    Team team(resources_for(count * work_per_row_, resources));
    const auto residuals_of = [&](auto& program, auto& frame) {
      program.read_weights(team);
      frame.chunk = {&examples, {{0, count}, rows.data()}, 0, RandomField(settings_.seed), 1,
                     &team};
      program.forward(frame);
      return program.residuals(frame);
    };
    Frame<T> frame = unrounded_->frame(plan_.chunk_rows);
    return relative_change(residuals_of(*unrounded_, frame),
                           residuals_of(program_, lanes_.front().frame), count);
  }

  void read(Slot slot, Index tensor, const Output& output) override {
    unpack(matrix(slot, tensor), output, {0, output.rows});
  }

  void write(Slot slot, Index tensor, const DenseView& values) override {
    gather(values, {0, values.rows}, {0, values.cols}, matrix(slot, tensor));
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;

  struct alignas(kCacheLineBytes) Lane {
    Frame<Word> frame;
    std::vector<PanelMatrix<T>> gradients;
    double loss = 0;
  };

  PanelMatrix<T>& matrix(Slot slot, Index index) {
    Parameter<Word>& parameter = parameters_[index];
    if (slot == Slot::value) return parameter.value;
    return slot == Slot::velocity ? parameter.velocity : parameter.mean_square;
  }

  // Successive blocks cover the same rows, whose activations then stay in the second-level cache.
  void add_blocks(Index parameter) {
    constexpr Index kTallestBlock = 256;
    const PanelMatrix<T>& value = parameters_[parameter].value;
    const Index step =
        round_up(ceil_div(value.rows(), ceil_div(value.rows(), kTallestBlock)), kWidth);
    for (Index part = 0; part * step < value.rows(); ++part) {
      for (Index panel = 0; panel < value.panels(); ++panel) {
        blocks_.push_back(
            {parameter, nth_block(part, step, value.rows()), value.panel_cols(panel)});
      }
    }
  }

  void allocate_gradients() {
    for (Lane& lane : lanes_) {
      if (!lane.gradients.empty()) continue;
      for (const Parameter<Word>& parameter : parameters_) {
        lane.gradients.emplace_back(parameter.velocity.rows(), parameter.velocity.cols());
      }
    }
  }

  // Calls body on every square of every trained parameter, and its number.
  template <class Body>
  void for_squares(Team& team, Index work_per_weight, const Body& body) const {
    const Index work = program_.work().weights * work_per_weight;
    team.run(std::ssize(blocks_), work, [&](Index task, int /*thread*/) {
      const ParameterBlock& block = blocks_[task];
      Index square = first_squares_[task];
      for (Index row = block.rows.begin; row < block.rows.end; row += kWidth) {
        body(
            ParameterBlock{
                block.parameter, {row, std::min(row + kWidth, block.rows.end)}, block.cols},
            square++);
      }
    });
  }

  double pass(Frame<Word>& frame, const Chunk& chunk) const {
    frame.chunk = chunk;
    program_.forward(frame);
    return program_.backward(frame);
  }

  // The optimizer spends each square of the gradient as soon as it exists, so none is stored.
  // Meanwhile the next batch arrives from memory, a little with each square.
  double fused_step(const Examples& examples, RowSelection batch, RowSelection next,
                    RandomField random, const Update<T>& update, Team& team) {
    Frame<Word>& frame = lanes_.front().frame;
    const double loss =
        pass(frame, {&examples, batch, 0, random, 1.0 / static_cast<double>(batch.size()), &team});
    for_squares(team, batch.size() + kUpdateWork, [&](const ParameterBlock& block, Index square) {
      prefetch(examples.inputs, next.slice(nth_share(square, first_squares_.back(), next.size())));
      Parameter<Word>& parameter = parameters_[block.parameter];
      Square<T> gradient;
      program_.gradient(frame, block, gradient.data(), Write::replace);
      penalty_.add_gradient(parameter, block, gradient.data());
      update.apply(parameter, block, gradient.data());
    });
    return loss;
  }

  double chunked_step(const Examples& examples, RowSelection batch, RandomField random,
                      const Update<T>& update, Team& team) {
    const double loss = accumulate(examples, batch, random, team,
                                   [&](const ParameterBlock& block, const T* gradient) {
                                     Parameter<Word>& parameter = parameters_[block.parameter];
                                     if (!parameter.orthogonal)
                                       update.apply(parameter, block, gradient);
                                   });
    if (orthogonal_.empty()) return loss;
    team.run(std::ssize(orthogonal_), kOrthogonalWork * program_.work().weights,
             [&](Index task, int /*thread*/) {
               const Index tensor = orthogonal_[task];
               update.apply_orthogonal(parameters_[tensor], lanes_.front().gradients[tensor]);
             });
    return loss;
  }

  static T* gradient_of(Lane& lane, const ParameterBlock& block) {
    return lane.gradients[block.parameter].at(block.rows.begin, block.cols.begin);
  }

  // Sums the batch's gradient into the first lane, and calls spend on each finished square.
  template <class Spend>
  double accumulate(const Examples& examples, RowSelection batch, RandomField random, Team& team,
                    const Spend& spend) {
    const Index chunks = ceil_div(batch.size(), plan_.chunk_rows);
    const Index lanes = std::min(plan_.lanes, chunks);
    const auto run_lane = [&](Index index, Team& crew, int thread) {
      Lane& lane = lanes_[index];
      const Range share = nth_share(index, lanes, chunks);
      lane.loss = 0;
      for (Index chunk = share.begin; chunk < share.end; ++chunk) {
        const Range rows = nth_block(chunk, plan_.chunk_rows, batch.size());
        lane.loss += pass(lane.frame, {&examples, batch.slice(rows), rows.begin, random,
                                       1.0 / static_cast<double>(batch.size()), &crew});
        for_squares(crew, rows.size(), [&](const ParameterBlock& block, Index /*square*/) {
          program_.gradient(lane.frame, block, gradient_of(lane, block),
                            chunk == share.begin ? Write::replace : Write::add);
        });
        team.checkpoint(thread);
      }
    };
    // Ops on pictures can share a chunk among many threads, for the same sums.
    if (lanes == 1 || (program_.work().sliding > 0 && team.size() != lanes)) {
      for (Index lane = 0; lane < lanes; ++lane) run_lane(lane, team, 0);
    } else {
      team.run(lanes, 3 * batch.size() * work_per_row_, [&](Index lane, int thread) {
        Team alone;
        run_lane(lane, alone, thread);
      });
    }
    for_squares(team, kUpdateWork + 4 * lanes, [&](const ParameterBlock& block, Index /*square*/) {
      T* total = gradient_of(lanes_.front(), block);
      for (Index lane = 1; lane < lanes; ++lane) {
        const T* part = gradient_of(lanes_[lane], block);
        for (Index i = 0; i < block.rows.size() * kWidth; ++i) total[i] += part[i];
      }
      penalty_.add_gradient(parameters_[block.parameter], block, total);
      spend(block, total);
    });
    double loss = 0;
    for (Index lane = 0; lane < lanes; ++lane) loss += lanes_[lane].loss;
    return loss;
  }

  // Updating a weight costs about as much as this many multiply-adds in a product.
  static constexpr Index kUpdateWork = 16;
  static constexpr Index kOrthogonalWork = 256;
  // Long steps check within themselves; for short ones, reading the clock is a cost.
  static constexpr Index kStepsPerCheck = 16;

  TrainingSettings settings_;
  std::vector<Parameter<Word>> parameters_;
  std::vector<const Factor<Word>*> packed_;
  std::vector<Index> trained_;
  std::vector<Index> orthogonal_;
  Program<Word> program_;
  // With bfloat16: the same graph on the same weights, before they are rounded.
  std::vector<const Factor<T>*> unrounded_values_;
  std::optional<Program<T>> unrounded_;
  Index work_per_row_;
  Plan plan_;
  Penalty<T> penalty_;
  std::vector<ParameterBlock> blocks_;
  std::vector<Index> first_squares_{0};  // of each block, then their total
  std::vector<Lane> lanes_;
};

}  // namespace

std::unique_ptr<Trainer> Trainer::create(const Graph& graph, std::span<const DenseView> tensors,
                                         std::span<const Role> roles, const Examples& examples,
                                         const TrainingSettings& settings) {
  if (settings.bfloat16 && settings.precision == Dtype::f32) {
    return std::make_unique<PanelTrainer<BfloatWord>>(graph, tensors, roles, examples, settings);
  }
  return with_float_type(settings.precision, [&]<class T>(T /*type*/) -> std::unique_ptr<Trainer> {
    return std::make_unique<PanelTrainer<T>>(graph, tensors, roles, examples, settings);
  });
}

}  // namespace eigencoder
