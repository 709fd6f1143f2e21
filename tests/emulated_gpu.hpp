// Just enough of CUDA to run the GPU's kernels on a CPU. A block's threads are fibres.
// The tensor cores' layouts are written from the PTX manual, not from tasks.cuh.

#include <assert.h>
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static

namespace emulated {

constexpr int kThreads = 256, kWarp = 32;

struct Place {
  unsigned x;
};

struct Barrier {
  int waiting, round;
};

inline Place thread, block;
inline ucontext_t fibres[kThreads], scheduler;
inline Barrier of_block, of_warp[kThreads / kWarp];
inline int running;
inline void (*kernel)();

inline void wait(Barrier& barrier, int count) {
  const int round = barrier.round;
  if (++barrier.waiting == count) barrier = {0, round + 1};
  while (barrier.round == round) swapcontext(&fibres[thread.x], &scheduler);
}

// Gives each lane the values of all.
template <class T>
void share(const T& value, T (&all)[kWarp]) {
  static T table[kThreads / kWarp][kWarp];
  const int warp = thread.x / kWarp;
  table[warp][thread.x % kWarp] = value;
  wait(of_warp[warp], kWarp);
  memcpy(all, table[warp], sizeof all);
  wait(of_warp[warp], kWarp);
}

inline void run(int blocks) {
  static char stacks[kThreads][1 << 16];
  static bool done[kThreads];
  for (block.x = 0; block.x < blocks; ++block.x) {
    for (int i = 0; i < kThreads; ++i) {
      getcontext(&fibres[i]);
      fibres[i].uc_stack = {.ss_sp = stacks[i], .ss_size = sizeof stacks[i]};
      fibres[i].uc_link = &scheduler;
      const auto start = +[] { kernel(), done[thread.x] = true, --running; };
      makecontext(&fibres[i], start, 0);
      done[i] = false;
    }
    for (running = kThreads; running;) {
      for (thread.x = 0; thread.x < kThreads; ++thread.x) {
        if (!done[thread.x]) swapcontext(&scheduler, &fibres[thread.x]);
      }
    }
  }
}

inline void** arguments;

template <auto kKernel>
void launch(int blocks, void** values, const int* sizes) {
  [&]<class... Types>(void (*)(Types...)) {
    [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) {
      assert(((sizes[kPlaces] == sizeof(Types)) && ...));
      kernel = [] { kKernel(*static_cast<Types*>(arguments[kPlaces])...); };
    }(std::index_sequence_for<Types...>{});
  }(kKernel);
  arguments = values;
  run(blocks);
}

// Of an 8 x 8 matrix, lane 4 * row + col / 2 holds an entry.
inline unsigned bits_at(const unsigned (&matrix)[kWarp], int row, int col) {
  return matrix[4 * row + col / 2] >> 16 * (col % 2) & 0xFFFF;
}

inline float value_at(const unsigned (&matrix)[kWarp], int row, int col) {
  return __builtin_bit_cast(float, bits_at(matrix, row, col) << 16);
}

}  // namespace emulated

#define threadIdx emulated::thread
#define blockIdx emulated::block

inline void __syncthreads() { emulated::wait(emulated::of_block, emulated::kThreads); }

inline void atomicAdd(double* target, double value) { *target += value; }

template <class T>
T __shfl_xor_sync(unsigned, T value, int apart) {
  T all[emulated::kWarp];
  emulated::share(value, all);
  return all[threadIdx.x % emulated::kWarp ^ apart];
}

inline unsigned short narrowed(float value) {
  const auto bits = __builtin_bit_cast(unsigned, value);
  return value != value ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

inline unsigned transposed(unsigned quarter) {
  unsigned matrix[emulated::kWarp];
  emulated::share(quarter, matrix);
  const int row = threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2;
  return emulated::bits_at(matrix, col, row) | emulated::bits_at(matrix, col + 1, row) << 16;
}

inline void add_half_product(float* sums, const unsigned* left, unsigned first, unsigned second) {
  struct Registers {
    unsigned of[6];
  } lanes[emulated::kWarp];
  emulated::share(Registers{{left[0], left[1], left[2], left[3], first, second}}, lanes);
  unsigned matrices[6][emulated::kWarp];
  for (int n = 0; n < 6 * emulated::kWarp; ++n) matrices[n % 6][n / 6] = lanes[n / 6].of[n % 6];
  for (int sum = 0; sum < 4; ++sum) {
    const int row = threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2 + sum % 2;
    for (int k = 0; k < 16; ++k) {
      sums[sum] += emulated::value_at(matrices[sum / 2 + k / 8 * 2], row, k % 8) *
                   emulated::value_at(matrices[4 + k / 8], col, k % 8);
    }
  }
}

inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

inline void add_wide_product(double* upper, double* lower, const double* left, double right) {
  struct Registers {
    double upper, lower, right;
  } lanes[emulated::kWarp];
  emulated::share(Registers{left[0], left[1], right}, lanes);
  for (int n = 0; n < 8; ++n) {
    const int row = threadIdx.x % 32 / 4, col = threadIdx.x % 4 * 2 + n / 4, k = n % 4;
    upper[n / 4] += lanes[4 * row + k].upper * lanes[4 * col + k].right;
    lower[n / 4] += lanes[4 * row + k].lower * lanes[4 * col + k].right;
  }
}
