// The linear map of a convolution, or its transpose. Tiles of pixels are transformed, multiplied
// and transformed back a block at a time, so that no patch leaves the cache.
#pragma once

#include <memory>
#include <vector>

#include "kernels/panels.hpp"
#include "network/pictures/grid.hpp"
#include "runtime/team.hpp"

namespace eigencoder {

struct Window {
  Index height;
  Index width;
  Index stride;

  [[nodiscard]] Index taps() const { return height * width; }
};

// target = sums + bias + addend, or the positive part of that. The addend may be the target.
template <class T>
struct Sink {
  T* target = nullptr;
  const T* bias = nullptr;
  const T* addend = nullptr;
  bool rectifies = false;
};

template <class T>
struct Pass {
  Index pictures = 0;
  const T* source = nullptr;
  Sink<T> sink = {};  // may have no target
  // If set, this gets the weights' gradient of the sum of sums * partner.
  PanelMatrix<T>* gradient = nullptr;
  const T* partner = nullptr;
};

template <class T>
class Phase;

// The weights have a row for each tap and each channel of the finer picture, and a column for each
// channel of the coarser one. No sum's order depends on the threads or on the other pictures.
template <class T>
class Correlation {
 public:
  // From the finer picture to the coarser one, unless it is `transposed`.
  Correlation(Grid source, Grid target, Window window, bool transposed);
  Correlation(const Correlation&) = delete;
  Correlation& operator=(const Correlation&) = delete;
  ~Correlation();

  [[nodiscard]] Index work() const;  // for one picture, in multiply-adds

  // Needed before a pass with a target.
  void set_weights(const PanelMatrix<T>& weights);
  void run(const Pass<T>& pass, Workspace& workspace, Team& team) const;

 private:
  Index taps_;
  Index source_channels_;
  Index target_channels_;
  bool transposed_;
  std::vector<std::unique_ptr<Phase<T>>> phases_;
};

}  // namespace eigencoder
