#pragma once

#include <string>
#include <vector>

namespace eigencoder {

// The core modules this CPU can run, slowest first. Must be compiled for the baseline.
inline std::vector<std::string> supported_instruction_sets() {
  std::vector<std::string> sets{"baseline"};
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return sets;
  sets.emplace_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
    sets.emplace_back("avx512");
    if (__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vnni")) {
      sets.emplace_back("avx512_bf16");
    }
  }
#endif
  return sets;
}

}  // namespace eigencoder
