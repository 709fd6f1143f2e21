// Moves each picture by a few random pixels, more often by fewer. Zeros come in at the edge.
#include "network/elementwise.hpp"
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Shift final : public PictureOp<Word> {
 public:
  using T = SumOf<Word>;

  explicit Shift(Binder<Word>& node)
      : PictureOp<Word>(node),
        input_(node.pictures(0)),
        reach_(static_cast<T>(this->size_option(node, "most")) + T{0.5}),
        stream_(node.options.integer("stream")) {
    expect(input_.grid == this->finer(node, input_.grid.channels),
           "the pictures have another shape");
    node.write_pictures(input_.grid);
  }

  void forward(Frame<Word>& frame) const override {
    const Grid grid = input_.grid;
    const Draws<T> draws(frame.chunk, stream_, 4);
    const T* input = frame.pictures(input_);
    T* output = frame.pictures(this->output_);
    this->for_lines(frame, grid, [&](Index picture, Index y) {
      const auto offset = [&](Index col) {
        std::array<T, kLanes<T>> lanes;
        rounded((draws.uniform(picture, col) - draws.uniform(picture, col + 2)) * reach_)
            .store(lanes.data());
        return static_cast<Index>(lanes[0]);
      };
      std::fill_n(output + grid.place<T>(picture, y), grid.place<T>(0, 1), T{0});
      const Index from = y + offset(0);
      const Index across = offset(1);
      if (from < 0 || from >= grid.height || std::abs(across) >= grid.width) return;
      std::copy_n(input + grid.place<T>(picture, from, std::max<Index>(across, 0)),
                  grid.place<T>(0, 0, grid.width - std::abs(across)),
                  output + grid.place<T>(picture, y, std::max<Index>(-across, 0)));
    });
  }

 private:
  const Value<Word>& input_;
  T reach_;
  Index stream_;
};

const Registration<Shift> kShift("shift");

}  // namespace
}  // namespace eigencoder
