#include "runtime/scratch.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace eigencoder {
namespace {

constexpr std::size_t kMostKeptBytes = 64UL << 20U;

std::atomic<std::size_t> kept_bytes{0};

// No one waits for a shelf, since the allocator can always stand in. That also makes a lock
// harmless whose holder was left behind by a fork.
class TryLock {
 public:
  bool try_lock() { return !held_.test_and_set(std::memory_order_acquire); }
  void unlock() { held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag held_;
};

}  // namespace

// Idle blocks, oldest first. A block returns to the shelf of the thread that took it, whose cache
// it is likely to be in.
struct alignas(64) ScratchShelf {
  // Returns null if there is no block of this size.
  void* take(std::size_t bytes) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return nullptr;
    for (Index place = count_ - 1; place >= 0; --place) {
      if (blocks_[place].bytes == bytes) return remove(place);
    }
    return nullptr;
  }

  bool keep(void* block, std::size_t bytes) {
    const std::unique_lock lock(busy_, std::try_to_lock);
    if (!lock) return false;
    if (count_ == std::ssize(blocks_)) std::free(remove(0));
    blocks_[count_++] = {block, bytes};
    kept_bytes += bytes;
    return true;
  }

  void shrink_while_over_bound() {
    const std::unique_lock lock(busy_, std::try_to_lock);
    while (lock && count_ > 0 && kept_bytes > kMostKeptBytes) std::free(remove(0));
  }

 private:
  struct Block {
    void* address = nullptr;
    std::size_t bytes = 0;
  };

  void* remove(Index place) {
    const Block block = blocks_[place];
    std::copy(blocks_.begin() + place + 1, blocks_.begin() + count_, blocks_.begin() + place);
    --count_;
    kept_bytes -= block.bytes;
    return block.address;
  }

  TryLock busy_;
  Index count_ = 0;
  std::array<Block, 128> blocks_;
};

namespace {

// Threads own nothing, so one that ends loses nothing; and one that outlives the static destructors
// finds the shelves intact.
constinit std::array<ScratchShelf, 64> shelves;
static_assert(std::is_trivially_destructible_v<ScratchShelf>);

ScratchShelf& own_shelf() {
  static std::atomic<std::size_t> threads_seen{0};
  thread_local ScratchShelf& shelf = shelves[threads_seen++ % shelves.size()];
  return shelf;
}

// Four sizes to each doubling, so that calls of similar shapes share blocks.
std::size_t standard_size(std::size_t bytes) {
  const std::size_t step = std::bit_floor(bytes) / 4;
  return (bytes + step - 1) & ~(step - 1);
}

// The other shelves give way first, since their threads may be gone.
void enforce_bound(const ScratchShelf& in_use) {
  const std::size_t last = &in_use - shelves.data();
  for (std::size_t i = 1; i <= shelves.size() && kept_bytes > kMostKeptBytes; ++i) {
    shelves[(last + i) % shelves.size()].shrink_while_over_bound();
  }
}

}  // namespace

void* new_block(std::size_t bytes) {
  void* block = malloc_or_throw(bytes);
#ifdef __linux__
  // Small pages of a large picture take longer to fault in than a layer takes to fill them.
  constexpr std::size_t kHugePage = 2UL << 20U;
  if (void* start = block; bytes >= 2 * kHugePage && std::align(kHugePage, 1, start, bytes)) {
    madvise(start, bytes, MADV_HUGEPAGE);
  }
#endif
  return block;
}

ScratchBlock take_from_shelf(std::size_t bytes) {
  bytes = standard_size(bytes);
  ScratchShelf& shelf = own_shelf();
  void* block = shelf.take(bytes);
  return {block != nullptr ? block : new_block(bytes), {&shelf, bytes}};
}

void return_to_shelf(ScratchShelf& shelf, void* block, std::size_t bytes) noexcept {
  if (!shelf.keep(block, bytes)) return std::free(block);
  enforce_bound(shelf);
}

}  // namespace eigencoder
