#include "network/inference.hpp"

#include "network/program.hpp"

namespace eigencoder {
namespace {

template <class T>
class BlockInference final : public Inference {
 public:
  BlockInference(const Graph& graph, std::span<const DenseView> tensors, const Examples& examples)
      : examples_(examples), rows_(examples.inputs.rows), program_(graph, {tensors}, examples) {}

  [[nodiscard]] Index width() const override { return program_.result().width; }
  [[nodiscard]] Index work() const override {
    return rows_ * program_.work().total + kWeightReadWork * program_.work().weights;
  }

  bool run(std::uint64_t seed, Scaling undo, const Output& output, Resources resources) override {
    Team team(resources_for(work(), resources));
    const Index step = block_height(team);
    const bool prepared = program_.prepare({rows_, step}, team);
    program_.read_weights(team);
    const auto carry = [&](Range block, Frame<T>& frame, Team& crew, Lookahead* lookahead) {
      frame.chunk = {&examples_, {block}, block.begin, RandomField(seed), 0, &crew, lookahead};
      program_.forward(frame);
      unpack(frame[program_.result()], output, block, undo);
    };
    if (step == rows_ || program_.picture_bytes() > kLargestOwnPicture) {
      Frame<T> frame = program_.frame(step);
      for (Index block = 0; block * step < rows_; ++block) {
        if (block > 0) team.checkpoint();
        carry(nth_block(block, step, rows_), frame, team, nullptr);
      }
      return prepared && frame.finite;
    }
    const Index tiles = 1 + step * program_.work().weights / (kTileRows * kPanelWidth<T> * 256);
    std::vector<Padded> frames(team.size());
    team.run(ceil_div(rows_, step), work(), [&](Index task, int thread) {
      Frame<T>& frame = frames[thread].frame;
      if (frame.capacity == 0) frame = program_.frame(step);
      Lookahead next(memory_of(examples_.inputs, nth_block(task + 1, step, rows_)), tiles);
      Team alone;
      carry(nth_block(task, step, rows_), frame, alone, &next);
    });
    return prepared &&
           std::ranges::all_of(frames, [](const Padded& own) { return own.frame.finite; });
  }

 private:
  // The threads share a larger one, so that the memory does not grow with their number.
  static constexpr Index kLargestOwnPicture = 2L * 1024 * 1024;

  struct alignas(kCacheLineBytes) Padded {
    Frame<T> frame;
  };

  // The threads take blocks of rows, or share the panels of a lone block. Few rows make one block
  // if the weights are wide, since each thread then reads only its own part of them.
  [[nodiscard]] Index block_height(const Team& team) const {
    const Work work = program_.work();
    const bool cached = work.weights * sizeof(T) < 400'000;
    constexpr Index kTallest = 96;
    if (const Index bytes = program_.picture_bytes(); bytes > 0) {
      const Index tallest = std::clamp<Index>(kLargestOwnPicture / bytes, 1, kTallest);
      return ceil_div(rows_, round_up(ceil_div(rows_, tallest), team.size()));
    }
    if (rows_ == 1 || (!cached && rows_ <= kTallest && 2 * work.serial <= work.weights))
      return rows_;
    // Each column of a block is a run of memory in column-major data, and short runs are slow.
    const auto* dense = std::get_if<DenseView>(examples_.inputs.parts.data());
    const bool by_columns = dense != nullptr && dense->row_stride < dense->col_stride;
    // Tall enough to reuse each panel of weights, low enough for wide rows to stay in cache.
    const Index row_bytes = examples_.inputs.cols * Index{sizeof(T)};
    const Index tallest =
        std::clamp<Index>((cached && !by_columns ? 160'000 : 600'000) / row_bytes, 24, kTallest);
    const Index height = ceil_div(rows_, round_up(ceil_div(rows_, tallest), team.size()));
    return height < 4 * kTileRows ? height : std::min(rows_, round_up(height, kTileRows));
  }

  const Examples& examples_;
  Index rows_;
  Program<T> program_;
};

}  // namespace

std::unique_ptr<Inference> Inference::bind(const Graph& graph, std::span<const DenseView> tensors,
                                           const Examples& examples, Dtype precision) {
  return with_float_type(precision, [&]<class T>(T /*type*/) -> std::unique_ptr<Inference> {
    return std::make_unique<BlockInference<T>>(graph, tensors, examples);
  });
}

}  // namespace eigencoder
