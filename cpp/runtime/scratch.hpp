// Working memory. An allocator may hand freed pages back to the system, and a short call would then
// spend most of its time faulting them in again. So the core keeps up to 64 MiB for later calls, in
// blocks of 4 KiB to 16 MiB. Smaller and larger blocks go straight back to the allocator.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>

#include "runtime/index.hpp"

namespace eigencoder {

struct ScratchShelf;

struct ReturnScratch {
  ScratchShelf* home = nullptr;  // none for a block that is not kept
  std::size_t bytes = 0;

  void operator()(void* block) const noexcept;
};

using ScratchBlock = std::unique_ptr<void, ReturnScratch>;

ScratchBlock take_scratch(std::size_t bytes);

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

}  // namespace eigencoder
