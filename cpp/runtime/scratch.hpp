// Working memory. An allocator may hand freed pages back to the system, and a short call would then
// spend most of its time faulting them in again. So the core keeps up to 64 MiB for later calls, in
// blocks of 4 KiB to 16 MiB. Smaller and larger blocks go straight back to the allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>

#include "runtime/index.hpp"

namespace eigencoder {

struct ScratchShelf;

void return_to_shelf(ScratchShelf& shelf, void* block, std::size_t bytes) noexcept;

struct ReturnScratch {
  ScratchShelf* home = nullptr;  // none for a block that is not kept
  std::size_t bytes = 0;

  void operator()(void* block) const noexcept {
    if (home == nullptr) return std::free(block);
    return_to_shelf(*home, block, bytes);
  }
};

using ScratchBlock = std::unique_ptr<void, ReturnScratch>;

ScratchBlock take_from_shelf(std::size_t bytes);
void* new_block(std::size_t bytes);

inline void* malloc_or_throw(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

// Inline, because a call for one row takes several tiny blocks.
inline ScratchBlock take_scratch(std::size_t bytes) {
  constexpr std::size_t kSmallestKept = 4UL << 10U;
#ifdef __SANITIZE_ADDRESS__
  constexpr std::size_t kLargestKept = 0;  // the sanitizer must see each block's size and lifetime
#else
  constexpr std::size_t kLargestKept = 16UL << 20U;
#endif
  if (bytes < kSmallestKept) return {malloc_or_throw(bytes), {}};
  return bytes > kLargestKept ? ScratchBlock(new_block(bytes)) : take_from_shelf(bytes);
}

// An array that starts on a cache line and may hold anything. Any thread may destroy it.
template <class T>
class Scratch {
  static_assert(std::is_trivial_v<T>);

 public:
  Scratch() = default;
  explicit Scratch(Index count) : block_(take_scratch(count * sizeof(T) + kAlignment)) {
    const auto address = reinterpret_cast<std::uintptr_t>(block_.get());
    data_ = static_cast<T*>(block_.get()) + (-address % kAlignment) / sizeof(T);
  }

  [[nodiscard]] const T* data() const { return data_; }
  T* data() { return data_; }

 private:
  static constexpr std::size_t kAlignment = 64;

  ScratchBlock block_;
  T* data_ = nullptr;
};

// Memory that several users take in turn, so that it stays in cache. It keeps no contents.
class Workspace {
 public:
  template <class T>
  T* reserve(Index count) {
    const Index bytes = count * Index{sizeof(T)};
    if (bytes > bytes_) {
      memory_ = Scratch<std::byte>(bytes);
      bytes_ = bytes;
    }
    return reinterpret_cast<T*>(memory_.data());
  }

 private:
  Scratch<std::byte> memory_;
  Index bytes_ = 0;
};

}  // namespace eigencoder
