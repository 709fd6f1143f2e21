// Corrupts entries. The table has three rows: each column's level, its pepper and its salt.
#include "network/elementwise.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Noise final : public Elementwise<Word> {
 public:
  using T = SumOf<Word>;

  explicit Noise(Binder<Word>& node)
      : Elementwise<Word>(node),
        kind_(node.options.template choice<Kind>("kind",
                                                 {{"masking", Kind::masking},
                                                  {"gaussian", Kind::gaussian},
                                                  {"salt_and_pepper", Kind::salt_and_pepper}})),
        table_(node.required("table", 3, node.output.width)),
        stream_(node.options.integer("stream")) {}

  void forward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    const Draws<T> draws(frame.chunk, stream_, this->output_.width);
    const auto table = table_.view();
    switch (kind_) {
      case Kind::masking:
        return this->map_values(frame, rows, cols, masking(draws));
      case Kind::gaussian:
        return this->map_values(frame, rows, cols, [=](Vec<T> x, Index row, Index col) {
          return fma(draws.normal(row, col), table.load(0, col), x);
        });
      case Kind::salt_and_pepper:
        return this->map_values(frame, rows, cols, [=](Vec<T> x, Index row, Index col) {
          const Vec<T> level = table.load(0, col);
          const Vec<T> draw = draws.uniform(row, col);
          return select(draw < level,
                        select(draw + draw < level, table.load(1, col), table.load(2, col)), x);
        });
    }
  }

  void backward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    if (kind_ == Kind::gaussian) {
      return this->map_deltas(frame, rows, cols,
                              [](Vec<T> g, Index /*row*/, Index /*col*/) { return g; });
    }
    this->map_deltas(frame, rows, cols, masking({frame.chunk, stream_, this->output_.width}));
  }

 private:
  enum class Kind : std::uint8_t { masking, gaussian, salt_and_pepper };

  [[nodiscard]] auto masking(const Draws<T>& draws) const {
    return [draws, table = table_.view()](Vec<T> x, Index row, Index col) {
      return (table.load(0, col) < draws.uniform(row, col)) & x;
    };
  }

  Kind kind_;
  PanelMatrix<T> table_;
  Index stream_;
};

const Registration<Noise> kNoise("noise");

}  // namespace
}  // namespace eigencoder
