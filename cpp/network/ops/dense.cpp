// activation(input * weights + bias), with the weights read transposed in a tied layer.
#include <optional>

#include "kernels/right_factor.hpp"
#include "network/activation.hpp"
#include "network/op.hpp"
#include "network/sparse_input.hpp"
#include "network/weight_products.hpp"

namespace eigencoder {
namespace {

// A layer on a caller's tensors, which it reads where they lie if it can.
template <class T>
class BorrowedLayer {
 public:
  BorrowedLayer(const DenseView& weights, const DenseView* bias)
      : depth_(weights.rows), weights_(weights) {
    if (bias == nullptr) return;
    if (kMaskedLoads && has_plain_rows<T>(*bias)) {
      bias_ = plain_rows<T>(*bias, 0, 0).data;
    } else {
      PanelMatrix<T> row = new_bias();
      gather(*bias, {0, 1}, {0, bias->cols}, row);
      keep_bias(std::move(row));
    }
  }

  void read_sparse(const Table& table, bool gaps) {
    const SparseView& matrix = *sole_sparse_part(table);
    sparse_ = std::make_unique<SparseInput<T>>(matrix, table.scaling, gaps);
    entries_per_column_ = matrix.entries() / matrix.cols;
  }

  // Returns whether the row that all sparse ones have in common is finite.
  bool prepare(Load load, Team& team) {
    if (!sparse_) {
      // Several chunks share one copy of what needs it. Many rows repay an aligned copy of all.
      if (load.rows > 4 * load.chunk_rows) weights_.prepare(load.rows > 768, team);
      return true;
    }
    weights_.prepare(entries_per_column_ > kMostUsesInPlace, team);
    if (sparse_->common_row().rows() == 0) return true;
    PanelMatrix<T> row = new_bias();
    const bool finite =
        multiply_dense({.rows = {{0, 1}}, .random = {}, .team = &team}, sparse_->common_row(), row,
                       [&](Range rows, Range cols, const T* own) {
                         activate_block(row, rows, cols, own, Activation::identity);
                       });
    keep_bias(std::move(row));
    return finite;
  }

  // These call finish(rows, cols, bias) on each block, and return whether the input was finite.
  template <class Finish>
  bool multiply_dense(const Chunk& chunk, const PanelMatrix<T>& input, PanelMatrix<T>& output,
                      const Finish& finish) const {
    return for_blocks(chunk, depth_, output, finish, [&](Range cols) {
      weights_.multiply(input, chunk.rows.size(), cols, output, chunk.lookahead);
    });
  }
  template <class Finish>
  bool multiply_sparse_rows(const Chunk& chunk, SparseBlock<T>& block, PanelMatrix<T>& output,
                            const Finish& finish) const {
    const SparseRows<T> input = sparse_->read(chunk.rows.range, block);
    return for_blocks(chunk, input.starts[input.rows] / input.rows, output, finish,
                      [&](Range cols) { weights_.multiply(input, cols, output); });
  }

 private:
  static constexpr Index kWidth = kPanelWidth<T>;

  // The panels of such a matrix follow each other without a gap.
  [[nodiscard]] PanelMatrix<T> new_bias() const { return {1, weights_.cols(), Contents::unset}; }

  void keep_bias(PanelMatrix<T> row) {
    own_bias_ = std::move(row);
    bias_ = own_bias_.at(0, 0);
  }

  template <class Finish, class Product>
  bool for_blocks(const Chunk& chunk, Index depth, PanelMatrix<T>& output, const Finish& finish,
                  const Product& product) const {
    const Range rows{0, chunk.rows.size()};
    const Index panels = output.panels();
    constexpr Index kBlockEntries = 8192;  // which are finished while they are in cache
    const Index fewest = ceil_div(std::max<Index>(rows.size(), 8) * output.cols(), kBlockEntries);
    const Index blocks = std::min(panels, round_up(fewest, chunk.team->size()));
    bool finite = true;
    const Index work = (rows.size() + kWeightReadWork) * depth * output.cols();
    chunk.team->run(blocks, work, [&](Index block, int /*thread*/) {
      const Range share = nth_share(block, blocks, panels);
      const Range cols{share.begin * kWidth, std::min(share.end * kWidth, output.cols())};
      product(cols);
      if (block == 0) finite = starts_finite(output, rows);
      finish(rows, cols, bias_ != nullptr ? bias_ + cols.begin : nullptr);
    });
    return finite;
  }

  // A value that is not finite spoils every sum in its row, so one column of a product tells.
  static bool starts_finite(const PanelMatrix<T>& product, Range rows) {
    bool finite = true;
    for (Index row = 0; row < rows.end; ++row) finite &= std::isfinite(*product.at(row, 0));
    return finite;
  }

  Index depth_;
  RightFactor<T> weights_;
  const T* bias_ = nullptr;
  PanelMatrix<T> own_bias_;
  std::unique_ptr<SparseInput<T>> sparse_;
  Index entries_per_column_ = 0;
};

template <class Word>
class Dense final : public Op<Word> {
 public:
  using T = SumOf<Word>;

  explicit Dense(Binder<Word>& node)
      : Op<Word>(node),
        input_(node.edge(0)),
        weights_(node.parameter("weights")),
        bias_(node.options.has("bias") ? node.parameter("bias") : -1),
        transposed_(node.options.flag("transposed")),
        activation_(activation_option(node.options)),
        packed_(node.tensors.packed) {
    const DenseView& stored = node.tensors.given[weights_];
    const DenseView weights = transposed_ ? stored.transposed() : stored;
    const DenseView* bias = bias_ >= 0 ? &node.tensors.given[bias_] : nullptr;
    expect(weights.rows == input_.source->width,
           "the shapes in coefs_ do not chain from one layer to the next");
    expect(bias == nullptr || (bias_ != weights_ && bias->rows == 1 && bias->cols == weights.cols),
           "an entry of intercepts_ does not match its layer's width");
    node.output.width = weights.cols;
    node.input(0).multiplied = true;
    if (node.tensors.training()) return;
    borrowed_.emplace(weights, bias);
    node.output.reads_sparse = input_.source->sparse != nullptr;
    if (node.output.reads_sparse) {
      borrowed_->read_sparse(*input_.source->sparse, input_.source->sparse_gaps);
    }
  }

  [[nodiscard]] Work work() const override {
    const Index depth = input_.source->width;
    const Index width = this->output_.width;
    return {depth * width, depth * std::min(width, kPanelWidth<T>),
            (depth + 24) * round_up(width, 16)};
  }

  bool prepare(Load load, Team& team) override {
    if (borrowed_) return borrowed_->prepare(load, team);
    PanelMatrix<T> ones(load.chunk_rows, 1);
    ones.fill(1);
    ones_ = Factor<Word>(std::move(ones));
    return true;
  }

  void forward(Frame<Word>& frame) const override {
    PanelMatrix<T>& output = frame[this->output_];
    const auto finish = [&](Range rows, Range cols, const T* bias) {
      activate_block(output, rows, cols, bias, activation_);
      frame.finish(this->output_, rows, cols);
    };
    if (!borrowed_) {
      apply_weights(frame, frame[input_], transposed_, output, [&](Range rows, Range cols) {
        finish(rows, cols, bias_ >= 0 ? packed_[bias_]->at(0, cols.begin) : nullptr);
      });
    } else if (this->output_.reads_sparse) {
      auto& block = frame.template scratch<SparseBlock<T>>(this->output_);
      frame.finite &= borrowed_->multiply_sparse_rows(frame.chunk, block, output, finish);
    } else {
      frame.finite &= borrowed_->multiply_dense(frame.chunk, frame[input_], output, finish);
    }
  }

  // From here on, the output's delta is that of the sums before the activation.
  void backward_block(Frame<Word>& frame, Range rows, Range cols) const override {
    Factor<Word>& delta = frame.delta(this->output_);
    through_activation_block<T>(delta, rows, cols, frame[this->output_], activation_);
    delta.refresh(rows, cols);
  }

  void backward(Frame<Word>& frame) const override {
    if (!input_.carries_gradient()) return;
    apply_weights(frame, frame.delta(this->output_), !transposed_, frame.delta(input_),
                  [&](Range rows, Range cols) { frame.finish_delta(input_, rows, cols); });
  }

  void gradient(Frame<Word>& frame, BlockGradient<Word>& sum) const override {
    const Factor<Word>& delta = frame.delta(this->output_);
    if (sum.parameter() == bias_) return sum.add_product(ones_, delta);
    transposed_ ? sum.add_product(delta, frame[input_]) : sum.add_product(frame[input_], delta);
  }

 private:
  template <class Finish>
  void apply_weights(Frame<Word>& frame, const Factor<Word>& input, bool transposed,
                     PanelMatrix<T>& output, const Finish& finish) const {
    const Factor<Word>& weights = *packed_[weights_];
    if (!transposed) return times_weights(frame.chunk, input, weights.down(), output, finish);
    frame.template scratch<TransposedProduct<Word>>(this->output_)
        .run(frame.chunk, input, weights, output, finish);
  }

  Edge<Word> input_;
  Index weights_;
  Index bias_;
  bool transposed_;
  Activation activation_;
  std::optional<BorrowedLayer<T>> borrowed_;     // in inference
  std::span<const Factor<Word>* const> packed_;  // in training
  Factor<Word> ones_;
};

const Registration<Dense> kDense("dense");

}  // namespace
}  // namespace eigencoder
