// activation(the convolution of the input, or its transpose + bias + a second input if there is
// one). Products are in the type of the sums whatever the word: Winograd's method saves more than
// bfloat16 does, and would magnify its rounding.
#include "network/activation.hpp"
#include "network/pictures/correlation.hpp"
#include "network/pictures/picture_op.hpp"

namespace eigencoder {
namespace {

template <class Word>
class Convolution final : public PictureOp<Word> {
 public:
  using T = SumOf<Word>;

  explicit Convolution(Binder<Word>& node)
      : PictureOp<Word>(node),
        input_(node.picture_edge(0)),
        skip_(node.input_count() > 1 ? node.picture_edge(1) : PictureEdge<Word>{}),
        weights_(node.parameter("weights")),
        bias_(node.options.has("bias") ? node.parameter("bias") : -1),
        activation_(activation_option(node.options)),
        tensors_(node.tensors),
        trains_(tensors_.training() && tensors_.roles[weights_] != Role::fixed),
        rows_(tensors_.given[weights_].rows),
        cols_(tensors_.given[weights_].cols) {
    const Window window{this->size_option(node, "kernel_height"),
                        this->size_option(node, "kernel_length"),
                        this->size_option(node, "stride")};
    const bool transposed = node.options.flag("transposed");
    const Grid fine = this->finer(node, rows_ / window.taps());
    const Grid coarse = fine.coarser(window.stride, cols_);
    const Grid source = transposed ? coarse : fine;
    const Grid target = transposed ? fine : coarse;
    expect(rows_ > 0 && cols_ > 0 && rows_ % window.taps() == 0 && input_.source->grid == source,
           "the shapes in coefs_ do not chain from one layer to the next");
    expect(bias_ < 0 || (bias_ != weights_ && tensors_.given[bias_].rows == 1 &&
                         tensors_.given[bias_].cols == target.channels),
           "an entry of intercepts_ does not match its layer's channels");
    expect(skip_.source == nullptr || skip_.source->grid == target,
           "a skip connection has another shape");
    node.write_pictures(target);
    forward_ = std::make_unique<Correlation<T>>(source, target, window, transposed);
    if (input_.carries_gradient()) {
      backward_ = std::make_unique<Correlation<T>>(target, source, window, !transposed);
    }
  }

  [[nodiscard]] Work work() const override {
    return {.weights = rows_ * cols_, .total = forward_->work(), .sliding = forward_->work()};
  }

  void read_weights() override {
    PanelMatrix<T> copy;
    const auto packed = [&](Index tensor) -> const PanelMatrix<T>& {
      if (tensors_.training()) return *tensors_.packed[tensor];
      return copy = pack<T>(tensors_.given[tensor]);
    };
    const PanelMatrix<T>& weights = packed(weights_);
    forward_->set_weights(weights);
    if (backward_) backward_->set_weights(weights);
    if (bias_ < 0) return;
    const PanelMatrix<T>& bias = packed(bias_);
    offsets_.resize(pitch());
    for (Index col = 0; col < bias.cols(); ++col) offsets_[col] = *bias.at(0, col);
  }

  void forward(Frame<Word>& frame) const override {
    const Sink<T> sink{frame.pictures(this->output_), bias_ >= 0 ? offsets_.data() : nullptr,
                       skip_.source != nullptr ? frame.pictures(*skip_.source) : nullptr,
                       activation_ == Activation::relu};
    forward_->run({frame.rows(), frame.pictures(*input_.source), sink}, frame.workspace,
                  frame.team());
    if (sink.rectifies || activation_ == Activation::identity) return;
    const Grid grid = this->output_.grid;
    with_activation(activation_, [&]<Activation Kind> {
      this->for_lines(frame, grid, [grid, z = sink.target](Index picture, Index y) {
        for (Index i = grid.place<T>(picture, y); i < grid.place<T>(picture, y + 1);
             i += kLanes<T>) {
          activate<Kind>(Vec<T>::load(z + i)).store(z + i);
        }
      });
    });
  }

  // One pass gives both gradients, which share the transform of the delta.
  void backward(Frame<Word>& frame) const override {
    auto& own = frame.template scratch<Gradients>(this->output_);
    through_sink(frame, own);
    if (trains_ && own.weights.rows() == 0) own.weights = PanelMatrix<T>(rows_, cols_);
    PanelMatrix<T>* gradient = trains_ ? &own.weights : nullptr;
    const T* input = frame.pictures(*input_.source);
    const T* delta = frame.picture_deltas(this->output_);
    if (backward_) {
      T* target = frame.picture_deltas(*input_.source);
      const Sink<T> sink{target, nullptr, input_.write() == Write::add ? target : nullptr};
      backward_->run({frame.rows(), delta, sink, gradient, input}, frame.workspace, frame.team());
    } else if (trains_) {
      forward_->run({frame.rows(), input, {}, gradient, delta}, frame.workspace, frame.team());
    }
  }

  void gradient(Frame<Word>& frame, BlockGradient<Word>& sum) const override {
    const auto& own = frame.template scratch<Gradients>(this->output_);
    const ParameterBlock& block = sum.block();
    const T* terms = sum.parameter() == bias_ ? own.bias.data() + block.cols.begin
                                              : own.weights.at(block.rows.begin, block.cols.begin);
    T* total = sum.entries();
    for_each_vector<T>({0, block.rows.size()}, {0, block.cols.size()}, [=](Index row, Index col) {
      const Index place = row * kPanelWidth<T> + col;
      (Vec<T>::load(total + place) + Vec<T>::load(terms + place)).store(total + place);
    });
  }

 private:
  struct Gradients {
    PanelMatrix<T> weights;
    std::vector<T> bias;  // followed by the terms of each piece of the pixels
  };

  [[nodiscard]] Index pitch() const { return this->output_.grid.template pitch<T>(); }

  // Makes the delta that of the sums, and passes it on to the bias and the skip connection.
  void through_sink(Frame<Word>& frame, Gradients& own) const {
    constexpr Index kPiece = 256;
    const Index pixels = frame.rows() * this->output_.grid.pixels();
    const Index pieces = ceil_div(pixels, kPiece);
    const Index width = pitch();
    const T* output = frame.pictures(this->output_);
    T* delta = frame.picture_deltas(this->output_);
    T* skipped = skip_.carries_gradient() ? frame.picture_deltas(*skip_.source) : nullptr;
    const bool adds = skipped != nullptr && skip_.write() == Write::add;
    own.bias.assign(pieces * width, T{0});
    with_activation(activation_, [&]<Activation Kind> {
      frame.team().run(pieces, pixels * width * kElementWork, [&](Index piece, int /*thread*/) {
        const Range own_pixels = nth_block(piece, kPiece, pixels);
        pass_piece<Kind>({own_pixels.begin * width, own_pixels.end * width}, width, output, delta,
                         skipped, adds, own.bias.data() + piece * width);
      });
    });
    for (Index piece = 1; piece < pieces; ++piece) {
      for (Index col = 0; col < width; ++col) own.bias[col] += own.bias[piece * width + col];
    }
  }

  template <Activation Kind>
  static void pass_piece(Range entries, Index width, const T* output, T* delta, T* skipped,
                         bool adds, T* bias) {
    // Each vector of channels adds up a few pixels in a register.
    const Index step = 4 * width;
    for (Index first = entries.begin; first < entries.end; first += step) {
      const Index end = std::min(first + step, entries.end);
      for (Index col = 0; col < width; col += kLanes<T>) {
        Vec<T> total = Vec<T>::load(bias + col);
        for (Index i = first + col; i < end; i += width) {
          Vec<T> g = Vec<T>::load(delta + i);
          if constexpr (Kind != Activation::identity) {
            g = through_activation<Kind>(g, Vec<T>::load(output + i));
            g.store(delta + i);
          }
          if (skipped != nullptr) (adds ? g + Vec<T>::load(skipped + i) : g).store(skipped + i);
          total = total + g;
        }
        total.store(bias + col);
      }
    }
  }

  PictureEdge<Word> input_;
  PictureEdge<Word> skip_;
  Index weights_;
  Index bias_;
  Activation activation_;
  Tensors<Word> tensors_;  // in training, only the packed ones last
  bool trains_;
  Index rows_;  // of the weights
  Index cols_;
  std::unique_ptr<Correlation<T>> forward_;
  std::unique_ptr<Correlation<T>> backward_;
  std::vector<T> offsets_;
};

const Registration<Convolution> kConvolution("convolution");

}  // namespace
}  // namespace eigencoder
