// Fills each row's gaps with their likeliest values, by conjugate gradients. See complete.py.
#include <utility>

#include "network/op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Complete final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Complete(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.input(0)),
        factor_(node.required("factor", input_.width, node.shape_of("factor").cols)) {
    node.output.width = input_.width;
  }

  [[nodiscard]] Work work() const override { return {.total = 4 * input_.width * factor_.cols()}; }

  void forward(Frame<Word>& frame) const override {
    frame.for_row_blocks(work().total / kElementWork, [&](Range rows) {
      Room room{{}, PanelMatrix<T>(1, factor_.cols())};
      for (Index row = rows.begin; row < rows.end; ++row) {
        complete(frame[input_], row, frame[this->output_], room);
      }
      frame.finish(this->output_, rows, {0, input_.width});
    });
  }

 private:
  static constexpr int kSteps = 8;
  static constexpr auto kSettled = static_cast<T>(1e-20);

  struct Gap {
    Index col;
    T residual = 0;
    T direction = 0;
    T image = 0;
  };

  struct Room {
    std::vector<Gap> gaps;
    PanelMatrix<T> code;
  };

  void add_row(Index col, T times, PanelMatrix<T>& code) const {
    for (Index at = 0; at < code.cols(); at += kLanes<T>) {
      code.store(0, at, fma(factor_.load(col, at), times, code.load(0, at)));
    }
  }

  [[nodiscard]] T dot(Index col, const PanelMatrix<T>& code) const {
    Vec<T> total = T{0};
    for (Index at = 0; at < code.cols(); at += kLanes<T>) {
      total = fma(factor_.load(col, at), code.load(0, at), total);
    }
    return sum(total);
  }

  void complete(const PanelMatrix<T>& from, Index row, PanelMatrix<T>& to, Room& room) const {
    auto& [gaps, code] = room;
    gaps.clear();
    for (Index col = 0; col < input_.width; ++col) {
      const T value = *from.at(row, col);
      if (std::isnan(value)) gaps.push_back({col});
      *to.at(row, col) = std::isnan(value) ? 0 : value;
    }
    if (gaps.empty()) return;
    code.fill(0);
    for (Index col = 0; col < input_.width; ++col) add_row(col, *to.at(row, col), code);
    T squares = 0;
    for (Gap& gap : gaps) {
      gap.direction = gap.residual = dot(gap.col, code);
      squares += gap.residual * gap.residual;
    }
    for (int step = 0; step < kSteps && squares > kSettled * kSettled; ++step) {
      code.fill(0);
      for (const Gap& gap : gaps) add_row(gap.col, gap.direction, code);
      T curvature = kSettled;
      for (Gap& gap : gaps) {
        gap.image = gap.direction - dot(gap.col, code);
        curvature += gap.image * gap.direction;
      }
      const T earlier = std::exchange(squares, 0);
      for (Gap& gap : gaps) {
        *to.at(row, gap.col) += earlier / curvature * gap.direction;
        gap.residual -= earlier / curvature * gap.image;
        squares += gap.residual * gap.residual;
      }
      for (Gap& gap : gaps) {
        gap.direction = gap.residual + squares / (earlier + kSettled) * gap.direction;
      }
    }
  }

  const Value<Word>& input_;
  PanelMatrix<T> factor_;
};

const Registration<Complete> kComplete("complete");

}  // namespace
}  // namespace eigencoder
