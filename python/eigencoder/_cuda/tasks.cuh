// The loops of a kernel's tasks. What happens to an element comes from source.py, as a function
// that does the loads and returns another that does the stores.

constexpr int kThreads = 256;
constexpr int kWarp = 32;
constexpr int kTile = 16;

using Narrow = unsigned short;  // bfloat16

// A warp's four quarters of a tile of bfloat16: each lane has two neighbours from each quarter.
struct alignas(16) Fragment {
  unsigned quarters[4];  // upper left, lower left, upper right, lower right
};

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
__device__ inline Narrow narrowed(float value) {
  Narrow result;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result) : "f"(value));
  return result;
}

__device__ inline unsigned transposed(unsigned quarter) {
  unsigned result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(quarter));
  return result;
}

// Adds a tile times eight columns, whose depth is in two quarters.
__device__ inline void add_half_product(float* sums, const unsigned* left, unsigned first,
                                        unsigned second) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(first), "r"(second));
}
#else
__device__ Narrow narrowed(float value);
__device__ unsigned transposed(unsigned quarter);
__device__ void add_half_product(float* sums, const unsigned* left, unsigned first,
                                 unsigned second);
#endif

// As in NumPy, NaN wins.
template <class T>
__device__ T greater(T a, T b) {
  return a > b || a != a ? a : b;
}

template <class T>
__device__ T lesser(T a, T b) {
  return a < b || a != a ? a : b;
}

__device__ inline int lane() { return threadIdx.x % kWarp; }

template <class T>
__device__ T from_lane(T value, int apart) {
  return __shfl_xor_sync(~0U, value, apart);
}

__device__ inline int pieces(unsigned size, unsigned piece) { return (size + piece - 1) / piece; }

template <class Word, class T>
__device__ void pack(Word* tiles, unsigned row, unsigned col, int cols, T value) {
  Word* tile = tiles + (row / kTile * pieces(cols, kTile) + col / kTile) * (kTile * kTile);
  if constexpr (sizeof(Word) == sizeof(Narrow)) {
    const unsigned owner = row % 8 * 4 + col % 8 / 2;
    const unsigned quarter = col % kTile / 8 * 2 + row % kTile / 8;
    tile[owner * 8 + quarter * 2 + col % 2] = narrowed(value);
  } else {
    tile[row % kTile * kTile + col % kTile] = value;
  }
}

// Does the loads of several elements before any store, so that they wait for memory together.
// `element` gives an element's stores, and says whether it is real: if not, it repeats another.
template <int kCount, class Element>
__device__ __forceinline__ void together(int first, int stride, Element element) {
  bool real = true;
  const auto store = element(first, real);
  if constexpr (kCount > 1) together<kCount - 1>(first + stride, stride, element);
  if (real) store();
}

// kLanes threads share an element, and each takes kEach of them.
template <int kLanes, int kEach, class Finish>
__device__ __forceinline__ void visit(int block, int count, Finish finish) {
  constexpr int kAtOnce = kThreads / kLanes;
  const int first = block * kAtOnce * kEach + threadIdx.x / kLanes;
  together<kEach>(first, kAtOnce, [&](int place, bool& real) {
    real = place < count && threadIdx.x % kLanes == 0;
    return finish(lesser(place, count - 1));
  });
}

// The tiles of a packed factor that a warp reads: kCount across the depth, from the first.
template <class Word, int kCount, bool kTurned>
struct Factor {
  struct alignas(16) Tile {
    Word entries[kTile * kTile];
  };

  __device__ Factor(const Word* words, int size, int depth_tiles, int first)
      : stride(kTurned ? pieces(size, kTile) : 1) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int own = lesser(first + i, pieces(size, kTile) - 1);
      starts[i] = reinterpret_cast<const Tile*>(words) + (kTurned ? own : own * depth_tiles);
    }
  }

  __device__ Word entry(int i, int tile, int across, int along) const {
    return starts[i][tile * stride]
        .entries[kTurned ? along * kTile + across : across * kTile + along];
  }

  __device__ void load(int tile, bool exists, Fragment* fragments) const {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      fragments[i] = {};
      if (exists)
        fragments[i] = reinterpret_cast<const Fragment*>(starts[i] + tile * stride)[lane()];
    }
  }

  __device__ static void orient(Fragment* fragments) {
#pragma unroll
    for (int i = 0; kTurned && i < kCount; ++i) {
      const unsigned* old = fragments[i].quarters;
      fragments[i] = {
          {transposed(old[0]), transposed(old[2]), transposed(old[1]), transposed(old[3])}};
    }
  }

  const Tile* starts[kCount];
  int stride;
};

// Where in its tile a lane's sum lies. Tensor cores fix this.
__device__ inline int row_of_sum(int sum) { return lane() / 4 + sum / 2 % 2 * 8; }
__device__ inline int col_of_sum(int sum) { return lane() % 4 * 2 + sum % 2 + sum / 4 * 8; }

template <int kStride, int kDown, int kAcross, class T, class Left, class Right>
__device__ __forceinline__ void add_exact(T (&sums)[kDown][kAcross][8], const Left& left,
                                          const Right& right, int first, int end) {
#pragma unroll 1
  for (int tile = first; tile < end; tile += kStride) {
#pragma unroll
    for (int along = 0; along < kTile; ++along) {
#pragma unroll
      for (int n = 0; n < kDown * kAcross * 8; ++n) {
        const int i = n / 8 / kAcross, j = n / 8 % kAcross;
        sums[i][j][n % 8] += left.entry(i, tile, row_of_sum(n % 8), along) *
                             right.entry(j, tile, col_of_sum(n % 8), along);
      }
    }
  }
}

template <int kStride, int kDown, int kAcross, class Left, class Right>
__device__ __forceinline__ void add_narrow(float (&sums)[kDown][kAcross][8], const Left& left,
                                           const Right& right, int first, int end) {
  constexpr int kAhead = kDown + kAcross > 3 ? 4 : 7;  // as many as the registers hold
#pragma unroll 1
  for (int tile = first; tile < end; tile += kAhead * kStride) {
    Fragment a[kAhead][kDown], b[kAhead][kAcross];
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      left.load(tile + k * kStride, tile + k * kStride < end, a[k]);
      right.load(tile + k * kStride, tile + k * kStride < end, b[k]);
    }
#pragma unroll
    for (int k = 0; k < kAhead; ++k) {
      Left::orient(a[k]);
      Right::orient(b[k]);
#pragma unroll
      for (int n = 0; n < kDown * kAcross * 2; ++n) {
        const int i = n / 2 / kAcross, j = n / 2 % kAcross, half = n % 2;
        add_half_product(sums[i][j] + 4 * half, a[k][i].quarters, b[k][j].quarters[half],
                         b[k][j].quarters[half + 2]);
      }
    }
  }
}

template <class Word>
struct SumOf {
  using Type = Word;
};

template <>
struct SumOf<Narrow> {
  using Type = float;
};

// A block's share of a product. A warp has kDown by kAcross tiles, and a share of the depth: a
// small batch has too few tiles to keep a GPU busy otherwise.
template <int kDown, int kAcross, int kWarpsDown, int kWarpsAcross, bool kLeftTurned,
          bool kRightTurned, class Word, class Finish>
__device__ __forceinline__ void multiply(int block, void* shared, const Word* left_words,
                                         const Word* right_words, int rows, int cols, int depth,
                                         Finish finish) {
  using T = typename SumOf<Word>::Type;
  constexpr int kShares = kThreads / kWarp / kWarpsDown / kWarpsAcross;
  constexpr int kRows = kDown * kWarpsDown * kTile, kCols = kAcross * kWarpsAcross * kTile;
  const int top = block / pieces(cols, kCols) * kRows, side = block % pieces(cols, kCols) * kCols;
  const int warp = threadIdx.x / kWarp, share = warp / kWarpsAcross / kWarpsDown;
  const int down = warp / kWarpsAcross % kWarpsDown * kDown, across = warp % kWarpsAcross * kAcross;
  const int tiles = pieces(depth, kTile);
  const Factor<Word, kDown, kLeftTurned> left(left_words, rows, tiles, top / kTile + down);
  const Factor<Word, kAcross, kRightTurned> right(right_words, cols, tiles, side / kTile + across);
  T sums[kDown][kAcross][8] = {};
  if constexpr (sizeof(Word) == sizeof(Narrow)) {
    add_narrow<kShares>(sums, left, right, share, tiles);
  } else {
    add_exact<kShares>(sums, left, right, share, tiles);
  }

  auto* shares = static_cast<T(*)[kRows][kCols + 8]>(shared);  // padded, to spread over the banks
#pragma unroll
  for (int n = 0; n < kDown * kAcross * 8; ++n) {
    const int i = n / 8 / kAcross, j = n / 8 % kAcross;
    shares[share][(down + i) * kTile + row_of_sum(n % 8)]
          [(across + j) * kTile + col_of_sum(n % 8)] = sums[i][j][n % 8];
  }
  __syncthreads();

  constexpr int kEach = kRows * kCols / kThreads < 8 ? kRows * kCols / kThreads : 8;
#pragma unroll 1
  for (int first = threadIdx.x; first < kRows * kCols; first += kEach * kThreads) {
    together<kEach>(first, kThreads, [&](unsigned place, bool& real) {
      const int row = place / kCols, col = place % kCols;
      T sum = shares[0][row][col];
#pragma unroll
      for (int other = 1; other < kShares; ++other) sum += shares[other][row][col];
      real = top + row < rows && side + col < cols;
      return finish(lesser(top + row, rows - 1), lesser(side + col, cols - 1), sum);
    });
  }
}
