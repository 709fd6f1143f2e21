// Passes over a matrix in row order. passes.py defines Value, and kAligned for rows that are made
// of whole, aligned groups of four.

// Each thread takes every so many rows of one column, so that neighbours read neighbours.
extern "C" __global__ void column_sums(const Value* x, const double* weights, const double* origin,
                                       double* results, long long rows, int cols, int shares) {
  const long long thread = blockIdx.x * 256LL + threadIdx.x, threads = 1LL * cols * shares;
  if (thread >= threads) return;
  const double centre = origin[thread % cols], infinity = __longlong_as_double(0x7FFLL << 52);
  double weight = 0, total = 0, squares = 0, lowest = infinity, highest = -infinity, gaps = 0;
#pragma unroll 8
  for (long long row = thread / cols, place = thread; row < rows; row += shares, place += threads) {
    const double value = x[place], own = weights ? weights[row] : 1;
    const bool gap = value != value, counts = !gap && own != 0;
    const double deviation = gap ? 0 : value - centre;
    gaps += gap;
    weight += gap ? 0 : own;
    total += own * deviation;
    squares += own * (deviation * deviation);
    lowest = counts && value < lowest ? value : lowest;
    highest = counts && value > highest ? value : highest;
  }
  const double all[] = {weight, total, squares, gaps, -lowest, highest};
  for (int i = 0; i < 6; ++i)
    results[(thread % cols + 1LL * i * cols) * shares + thread / cols] = all[i];
}

// Adds 16 x 4 times 4 x 8 in float64. A lane has one entry of each 8 x 4 part, and two sums.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
__device__ inline void add_wide_product(double* upper, double* lower, const double* left,
                                        double right) {
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
      "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(upper[0]), "+d"(upper[1]), "+d"(lower[0]), "+d"(lower[1])
      : "d"(left[0]), "d"(left[1]), "d"(right));
}
#elif defined(__CUDA_ARCH__)
__device__ inline void add_wide_product(double* upper, double* lower, const double* left,
                                        double right) {
#if __CUDA_ARCH__ >= 800
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    double* sums = half ? lower : upper;
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(sums[0]), "+d"(sums[1])
        : "d"(left[half]), "d"(right));
  }
#else
  __trap();
#endif
}
#endif

struct alignas(sizeof(Value) * 4) Four {
  Value of[4];
};

// Beyond the edge, other columns stand in, and their results are dropped.
__device__ inline Four four_from(const Value* row, int first, int cols) {
  if constexpr (kAligned) return *reinterpret_cast<const Four*>(row + (first < cols ? first : 0));
  Four result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.of[i] = row[first + i < cols ? first + i : 0];
  return result;
}

// The shifted rows' scatter matrix, with their sums as a last row, for each share of the rows.
// A warp takes a share and a square of 32 x 32 in the lower triangle.
extern "C" __global__ void __launch_bounds__(256, 2)
    scatter(const Value* x, const double* shift, const int* corners, double* results,
            long long rows, int cols, int squares, int shares) {
  constexpr int kAhead = sizeof(Value) < 8 ? 2 : 1;  // as many as the registers hold
  const int warp = blockIdx.x * 8 + threadIdx.x / 32, share = warp / squares;
  if (share >= shares) return;
  const int along = threadIdx.x % 4, across = threadIdx.x % 32 / 4;
  const int top = corners[warp % squares * 2], side = corners[warp % squares * 2 + 1];
  const int firsts[] = {top + 4 * across, side + 4 * across};
  double shifts[2][4], sums[4][4][2] = {}, totals[4] = {};
#pragma unroll
  for (int n = 0; n < 8; ++n) {
    const int col = firsts[n / 4] + n % 4;
    shifts[n / 4][n % 4] = shift[col < cols ? col : 0];
  }
  const long long begin = rows * share / shares;
  const int count = rows * (share + 1) / shares - begin;
  x += begin * cols;
#pragma unroll 1
  for (int row = along; row < count + along; row += 4 * kAhead) {
    Four loaded[kAhead][2];
#pragma unroll
    for (int n = 0; n < 2 * kAhead; ++n) {
      const int own = row + n / 2 * 4;
      loaded[n / 2][n % 2] =
          four_from(x + 1LL * (own < count ? own : 0) * cols, firsts[n % 2], cols);
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      double left[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        left[i] = row + 4 * k < count ? loaded[k][0].of[i] - shifts[0][i] : 0;
        if (top == side) totals[i] += left[i];
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const double right = loaded[k][1].of[j] - shifts[1][j];
        add_wide_product(sums[0][j], sums[1][j], left, right);
        add_wide_product(sums[2][j], sums[3][j], left + 2, right);
      }
    }
  }

  results += share * (cols + 1LL) * cols;
#pragma unroll
  for (int n = 0; n < 32; ++n) {
    const int i = n / 8, j = n % 4, second = n / 4 % 2;
    const long long row = firsts[0] + i, col = side + 8 * along + 4 * second + j;
    if (row >= cols || col > row) continue;
    results[row * cols + col] = results[col * cols + row] = sums[i][j][second];
  }
#pragma unroll
  for (int i = 0; top == side && i < 4; ++i) {
    totals[i] += __shfl_xor_sync(~0U, totals[i], 1);
    totals[i] += __shfl_xor_sync(~0U, totals[i], 2);
    if (along == 0 && firsts[0] + i < cols) results[1LL * cols * cols + firsts[0] + i] = totals[i];
  }
}
