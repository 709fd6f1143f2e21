#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace eigencoder {

// Optimizer moments of idle weights decay into denormals, which are slow. Flushes them to zero on
// this thread, and on teams started meanwhile, until the end of the scope.
class FlushDenormals {
 public:
  FlushDenormals() : saved_(read()) { write(saved_ | kFlushBits); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { write(saved_); }

 private:
#ifdef __x86_64__
  static constexpr std::uint64_t kFlushBits = 0x8040;  // MXCSR.FTZ and MXCSR.DAZ
  static std::uint64_t read() { return _mm_getcsr(); }
  static void write(std::uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
  static constexpr std::uint64_t kFlushBits = 1U << 24;  // FPCR.FZ
  static std::uint64_t read() {
    std::uint64_t mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(std::uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
  static constexpr std::uint64_t kFlushBits = 0;
  static std::uint64_t read() { return 0; }
  static void write(std::uint64_t /*mode*/) {}
#endif

  std::uint64_t saved_;
};

}  // namespace eigencoder
