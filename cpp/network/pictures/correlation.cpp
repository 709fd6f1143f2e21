#include "network/pictures/correlation.hpp"

#include "kernels/product.hpp"
#include "network/pictures/tiles.hpp"

namespace eigencoder {
namespace {

// Taps times channels. With fewer, the transforms cost more than the products that they save.
constexpr Index kFewestFastInputs = 24;
// A block's points stay in the first-level cache if the weights are small, and else in the second,
// unless too few tiles would share the weights.
constexpr Index kSmallBlockBytes = 24L * 1024;
constexpr Index kLargeBlockBytes = 384L * 1024;
constexpr Index kFewestTiles = 24;

template <class T, class... Arguments>
std::unique_ptr<Phase<T>> make_phase(bool fast_down, bool fast_across, const Arguments&... given) {
  if (fast_down && fast_across) return std::make_unique<PhaseOf<T, true, true>>(given...);
  if (fast_down) return std::make_unique<PhaseOf<T, true, false>>(given...);
  if (fast_across) return std::make_unique<PhaseOf<T, false, true>>(given...);
  return std::make_unique<PhaseOf<T, false, false>>(given...);
}

// Transposes each of the `taps` matrices that lie one above the other.
template <class T>
void turn(const PanelMatrix<T>& source, Index taps, PanelMatrix<T>& target) {
  const Index rows = target.cols();
  const Index cols = source.cols();
  for (Index tap = 0; tap < taps; ++tap) {
    for (Index col = 0; col < cols; col += kLanes<T>) {
      for (Index row = 0; row < rows; row += kLanes<T>) {
        transpose_part(source.at(tap * rows + row, col), kPanelWidth<T>,
                       std::min(kLanes<T>, rows - row), std::min(kLanes<T>, cols - col),
                       target.at(tap * cols + col, row), kPanelWidth<T>);
      }
    }
  }
}

// One phase of one pass.
template <class T>
class Blocks {
 public:
  Blocks(const Phase<T>& phase, const Pass<T>& pass, Workspace& workspace, Team& team)
      : phase_(phase),
        pass_(pass),
        team_(team),
        tiles_(pass.pictures * phase.tiles()),
        depth_(phase.depth()),
        source_pitch_(
            round_up(depth_ + phase.source.template pitch<T>() - phase.source.channels, kLanes<T>)),
        target_pitch_(phase.target.template pitch<T>()),
        tile_work_(phase.points() * (depth_ + 8) * target_pitch_),
        step_(block_tiles()),
        source_stride_(stride(source_pitch_)),
        target_stride_(stride(target_pitch_)),
        lead_(phase.points() * target_stride_) {
    // Unless a gradient needs them, each point's sources make way for the next point's sums.
    if (pass.gradient == nullptr) {
      lead_ = source_stride_ = target_stride_ = std::max(source_stride_, target_stride_);
    }
    own_entries_ = lead_ + phase.points() * source_stride_;
    const Index filter = pass.gradient != nullptr ? phase.points() * phase.filter_stride() : 0;
    memory_ = workspace.reserve<T>(team.size() * own_entries_ + filter);
    filter_gradient_ = memory_ + team.size() * own_entries_;
  }

  void run() const {
    team_.run(ceil_div(tiles_, step_), tiles_ * tile_work_,
              [&](Index block, int thread) { carry(block, thread); });
  }

  // The threads take a block each, and then share the points of all those blocks.
  void run_with_gradient(PanelMatrix<T>& gradient) const {
    const Index blocks = ceil_div(tiles_, step_);
    const Index panels = phase_.panels();
    for (Index first = 0; first < blocks; first += team_.size()) {
      const Index count = std::min<Index>(team_.size(), blocks - first);
      const Index work = count * step_ * tile_work_;
      team_.run(count, work, [&](Index slot, int /*thread*/) {
        carry(first + slot, slot);
        phase_.read_partner(pass_.partner, nth_block(first + slot, step_, tiles_), partners(slot));
      });
      team_.run(phase_.points() * panels, work, [&](Index task, int /*thread*/) {
        for (Index slot = 0; slot < count; ++slot) {
          add_gradient(task / panels, task % panels * kWidth, first + slot, slot);
        }
      });
    }
    team_.run(panels, 8 * tile_work_, [&](Index panel, int /*thread*/) {
      phase_.write_gradient(filter_gradient_, panel * kWidth, gradient);
    });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;
  static constexpr Index kLine = kCacheLineBytes / sizeof(T);

  [[nodiscard]] Index block_tiles() const {
    const Index tile_bytes = phase_.points() * (source_pitch_ + target_pitch_) * Index{sizeof(T)};
    const Index weight_bytes = phase_.points() * depth_ * target_pitch_ * Index{sizeof(T)};
    const bool waits = pass_.gradient != nullptr && team_.size() > 1;  // after each block
    const Index bytes =
        waits ? kLargeBlockBytes : std::clamp(4 * weight_bytes, kSmallBlockBytes, kLargeBlockBytes);
    const Index most = std::max(kFewestTiles, bytes / tile_bytes);
    return round_up(ceil_div(tiles_, round_up(ceil_div(tiles_, most), team_.size())), kTileRows);
  }

  // An odd number of cache lines keeps the points out of each other's sets.
  [[nodiscard]] Index stride(Index pitch) const {
    return (ceil_div(step_ * pitch, kLine) / 2 * 2 + 1) * kLine;
  }
  [[nodiscard]] Points<T> sums(Index slot) const {
    return {memory_ + slot * own_entries_, target_stride_, target_pitch_};
  }
  [[nodiscard]] Points<T> sources(Index slot) const {
    return {sums(slot).data + lead_, source_stride_, source_pitch_};
  }
  // The sums are spent by then.
  [[nodiscard]] Points<T> partners(Index slot) const { return sums(slot); }

  void carry(Index block, Index slot) const {
    const Range tiles = nth_block(block, step_, tiles_);
    const Points<T> in = sources(slot);
    const Points<T> out = sums(slot);
    phase_.read_source(pass_.source, tiles, in);
    if (pass_.sink.target == nullptr) return;
    for (Index point = 0; point < phase_.points(); ++point) {
      for (Index col = 0; col < target_pitch_; col += kWidth) {
        multiply_in_place<T>({in.at(point, 0), in.pitch}, tiles.size(), depth_,
                             {phase_.filters.data() + phase_.filter_place(point, 0, col)},
                             std::min(kWidth, target_pitch_ - col),
                             {out.at(point, 0) + col, out.pitch});
      }
    }
    phase_.write_target(out, tiles, pass_.sink);
  }

  void add_gradient(Index point, Index col, Index block, Index slot) const {
    multiply_transposed_in_place<T>({sources(slot).at(point, 0), source_pitch_},
                                    {partners(slot).at(point, 0) + col, target_pitch_},
                                    nth_block(block, step_, tiles_).size(), depth_,
                                    std::min(kWidth, target_pitch_ - col),
                                    {filter_gradient_ + phase_.filter_place(point, 0, col)},
                                    block == 0 ? Write::replace : Write::add);
  }

  const Phase<T>& phase_;
  const Pass<T>& pass_;
  Team& team_;
  Index tiles_;
  Index depth_;
  Index source_pitch_;
  Index target_pitch_;
  Index tile_work_;
  Index step_;
  Index source_stride_;
  Index target_stride_;
  Index lead_;         // from a thread's sums to its sources
  Index own_entries_;  // of a thread
  T* memory_;
  T* filter_gradient_;
};

}  // namespace

template <class T>
Correlation<T>::Correlation(Grid source, Grid target, Window window, bool transposed)
    : taps_(window.taps()),
      source_channels_(source.channels),
      target_channels_(target.channels),
      transposed_(transposed) {
  const auto sweeps = [&](Index size, Index taps) {
    return sweeps_for(size, taps, window.stride, transposed,
                      source.channels * taps_ >= kFewestFastInputs);
  };
  for (const Sweep& down : sweeps(target.height, window.height)) {
    for (const Sweep& across : sweeps(target.width, window.width)) {
      phases_.push_back(
          make_phase<T>(down.fast, across.fast, source, target, window.width, down, across));
    }
  }
}

template <class T>
Correlation<T>::~Correlation() = default;

template <class T>
Index Correlation<T>::work() const {
  Index total = 0;
  for (const auto& phase : phases_) {
    total += phase->tiles() * phase->points() * (phase->depth() + 8) * (target_channels_ + 8);
  }
  return total;
}

template <class T>
void Correlation<T>::set_weights(const PanelMatrix<T>& weights) {
  PanelMatrix<T> turned;
  if (transposed_) {
    turned = PanelMatrix<T>(taps_ * source_channels_, target_channels_, Contents::unset);
    turn(weights, taps_, turned);
  }
  for (const auto& phase : phases_) {
    if (phase->filters.data() == nullptr) {
      phase->filters = Scratch<T>(phase->points() * phase->filter_stride());
    }
    phase->read_weights(transposed_ ? turned : weights, phase->filters.data());
  }
}

template <class T>
void Correlation<T>::run(const Pass<T>& pass, Workspace& workspace, Team& team) const {
  PanelMatrix<T> turned;
  // A picture smaller than the stride has no phase for some taps, whose gradient is zero.
  if (transposed_ && pass.gradient != nullptr) {
    turned = PanelMatrix<T>(taps_ * source_channels_, target_channels_);
  }
  for (const auto& phase : phases_) {
    const Blocks<T> blocks(*phase, pass, workspace, team);
    pass.gradient == nullptr ? blocks.run()
                             : blocks.run_with_gradient(transposed_ ? turned : *pass.gradient);
  }
  if (turned.rows() > 0) turn(turned, taps_, *pass.gradient);
}

template class Correlation<float>;
template class Correlation<double>;

}  // namespace eigencoder
