#include "network/program.hpp"

#include <cmath>
#include <numeric>

namespace eigencoder {
namespace {

template <class Word>
OpFactory<Word> factory_of(std::string_view name) {
  for (const auto& [known, factory] : registry<Word>()) {
    if (known == name) return factory;
  }
  throw std::invalid_argument("unknown op: " + std::string(name));
}

}  // namespace

template <class Word>
Program<Word>::Program(const Graph& graph, const Tensors<Word>& tensors, const Examples& examples,
                       double trim_fraction)
    : training_(tensors.training()), trim_fraction_(trim_fraction) {
  wiring_.values.resize(graph.size());
  for (Index index = 0; index < std::ssize(graph); ++index) {
    wiring_.values[index].index = index;
    Binder<Word> binder(graph[index], index, tensors, examples, wiring_);
    binder.output.op = factory_of<Word>(graph[index].op)(binder);
  }
  expect(!result().holds_pictures(), "a graph's result must be rows");
  mark_needed(graph);
  if (std::ranges::any_of(wiring_.values, &Value<Word>::holds_pictures)) share_slots(graph);
  for (const Edge<Word>& edge : wiring_.loss_edges) {
    // Trimming has yet to say which rows count.
    wiring_.values[edge.source->index].deferred |= trim_fraction > 0;
  }
  for (const Value<Word>& value : wiring_.values) {
    const Work own = value.op->work();
    work_ = {work_.weights + own.weights, work_.serial + own.serial, work_.total + own.total,
             work_.sliding + own.sliding};
  }
}

template <class Word>
void Program<Word>::mark_needed(const Graph& graph) {
  for (Index index = std::ssize(graph) - 1; index >= 0; --index) {
    Value<Word>& value = wiring_.values[index];
    value.needed |= training_ || &value == &result();
    if (!value.needed || value.reads_sparse) continue;
    for (const Index input : graph[index].inputs) wiring_.values[input].needed = true;
    if (value.followed != nullptr) {
      value.next_follower = std::exchange(value.followed->first_follower, &value);
    }
  }
}

template <class Word>
void Program<Word>::share_slots(const Graph& graph) {
  std::vector<Index> last_use(graph.size());
  for (const Value<Word>& value : wiring_.values) {
    if (!value.needed) continue;
    for (const Index input : graph[value.index].inputs) last_use[input] = value.index;
  }
  std::vector<Index> busy_until;
  for (Value<Word>& value : wiring_.values) {
    if (!value.needed || !value.holds_pictures()) continue;
    expect(!value.differentiated || value.gradient_writers > 0, "a picture leads to no loss");
    const auto free =
        std::ranges::find_if(busy_until, [&](Index end) { return end < value.index; });
    value.slot = free - busy_until.begin();
    busy_until.resize(std::max(std::ssize(busy_until), value.slot + 1));
    slot_entries_.resize(busy_until.size());
    busy_until[value.slot] = last_use[value.index];
    slot_entries_[value.slot] =
        std::max(slot_entries_[value.slot], value.grid.template place<T>(1));
  }
}

template <class Word>
Index Program<Word>::picture_bytes() const {
  return slot_entries_.empty() ? 0 : std::ranges::max(slot_entries_) * Index{sizeof(T)};
}

template <class Word>
void Program<Word>::read_weights(Team& team) {
  if (work_.sliding == 0) return;
  team.run(std::ssize(wiring_.values), kElementWork * work_.weights, [&](Index i, int /*thread*/) {
    if (wiring_.values[i].needed) wiring_.values[i].op->read_weights();
  });
}

template <class Word>
bool Program<Word>::prepare(Load load, Team& team) {
  bool finite = true;
  for (Value<Word>& value : wiring_.values) finite &= value.op->prepare(load, team);
  return finite;
}

template <class Word>
Frame<Word> Program<Word>::frame(Index capacity) const {
  // A transposed product reads whole squares of lanes, and only training has those.
  const Contents contents = training_ ? Contents::zeros : Contents::unset;
  const auto matrix = [&](const Value<Word>& value, bool wanted) {
    wanted &= !value.holds_pictures();
    return wanted ? Factor<Word>(PanelMatrix<T>(capacity, value.width, contents)) : Factor<Word>();
  };
  Frame<Word> frame;
  frame.capacity = capacity;
  frame.values.reserve(wiring_.values.size());
  for (const Value<Word>& value : wiring_.values) {
    frame.values.push_back(matrix(value, value.needed));
    if (training_) frame.deltas.push_back(matrix(value, value.differentiated));
  }
  for (const Index index : wiring_.extra_deltas) {
    frame.deltas.push_back(matrix(wiring_.values[index], true));
  }
  for (const Index entries : slot_entries_) frame.slots.emplace_back(capacity * entries);
  if (!training_ || slot_entries_.empty()) return frame;
  for (const Value<Word>& value : wiring_.values) {
    frame.kept_pictures.emplace_back(value.grid.template place<T>(capacity));
  }
  return frame;
}

template <class Word>
void Program<Word>::forward(Frame<Word>& frame) const {
  for (const Value<Word>& value : wiring_.values) {
    if (value.needed) value.op->forward(frame);
  }
}

template <class Word>
double Program<Word>::backward(Frame<Word>& frame) const {
  double total = 0;
  for (const Value<Word>& value : wiring_.values) {
    for (Index row = 0; value.is_loss && row < frame.rows(); ++row) {
      total += frame.row_weight(row) * *frame[value].at(row, 0);
    }
  }
  // NaN has no rank, and the caller is about to report it.
  if (trim_fraction_ > 0 && !std::isnan(total)) trim(frame);
  for (auto value = wiring_.values.rbegin(); value != wiring_.values.rend(); ++value) {
    if (value->deferred) complete_delta(frame, *value);
    if (value->differentiated) value->op->backward(frame);
  }
  return total;
}

template <class Word>
auto Program<Word>::residuals(Frame<Word>& frame) const -> std::vector<const PanelMatrix<T>*> {
  std::vector<const PanelMatrix<T>*> deltas(wiring_.loss_edges.size());
  std::ranges::transform(wiring_.loss_edges, deltas.begin(),
                         [&](const Edge<Word>& edge) { return &frame.delta(edge); });
  return deltas;
}

template <class Word>
void Program<Word>::trim(Frame<Word>& frame) const {
  std::vector<T> losses(frame.rows());
  for (const Value<Word>& value : wiring_.values) {
    for (Index row = 0; value.is_loss && row < frame.rows(); ++row) {
      losses[row] += *frame[value].at(row, 0);
    }
  }
  const auto ignored = static_cast<Index>(trim_fraction_ * static_cast<double>(frame.rows()));
  std::vector<Index> ranking(frame.rows());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::nth_element(ranking, ranking.begin() + ignored, std::greater{},
                           [&](Index row) { return losses[row]; });
  for (const Edge<Word>& edge : wiring_.loss_edges) {
    PanelMatrix<T>& delta = frame.delta(edge);
    for (const Index row : std::span(ranking).first(ignored)) {
      for (Index col = 0; col < delta.cols(); col += kLanes<T>) delta.store(row, col, T{0});
    }
  }
}

template <class Word>
void Program<Word>::complete_delta(Frame<Word>& frame, const Value<Word>& value) const {
  frame.for_row_blocks(value.width, [&](Range rows) {
    for (std::size_t i = 0; i < wiring_.extra_deltas.size(); ++i) {
      if (wiring_.extra_deltas[i] != value.index) continue;
      for_each_vector<T>(
          rows, {0, value.width},
          [total = frame.delta(value).view(),
           part = frame.deltas[wiring_.values.size() + i].view()](Index row, Index col) {
            total.store(row, col, total.load(row, col) + part.load(row, col));
          });
    }
    value.op->backward_block(frame, rows, {0, value.width});
  });
}

template <class Word>
void Program<Word>::gradient(Frame<Word>& frame, const ParameterBlock& block, T* target,
                             Write write) const {
  BlockGradient<Word> sum(block, frame.rows(), target, write);
  for (const auto& [tensor, node] : wiring_.trained_by) {
    if (tensor == block.parameter) wiring_.values[node].op->gradient(frame, sum);
  }
  sum.flush();
}

template class Program<float>;
template class Program<double>;
#ifdef __AVX512BF16__
template class Program<BfloatWord>;
#endif

}  // namespace eigencoder
