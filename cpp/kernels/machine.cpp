#include "kernels/machine.hpp"

#include <vector>

#include "kernels/panels.hpp"

namespace eigencoder {

std::string eigen_version() {
#ifdef EIGEN_VERSION_STRING
  return EIGEN_VERSION_STRING;
#else
  return std::to_string(EIGEN_WORLD_VERSION) + "." + std::to_string(EIGEN_MAJOR_VERSION) + "." +
         std::to_string(EIGEN_MINOR_VERSION);
#endif
}

double measure_peak_flops(Resources resources) {
  constexpr Index kChains = kTileRows * kTileVectors;
  constexpr Index kRounds = 200'000;
  const Index tasks = Index{100} * resources.threads;
  const Index multiply_adds = tasks * kRounds * kChains * kLanes<float>;
  std::vector<float> results(tasks, 0.5F);
  Team team(resources);
  const auto start = std::chrono::steady_clock::now();
  team.run(tasks, multiply_adds, [&](Index task, int /*thread*/) {
    const Vec<float> factor = results[task];
    Vec<float> chains[kChains];
    for (Index i = 0; i < kChains; ++i) chains[i] = static_cast<float>(i);
    for (Index round = 0; round < kRounds; ++round) {
#pragma GCC unroll 32
      for (Vec<float>& chain : chains) chain = fma(chain, factor, factor);
    }
#pragma GCC unroll 32
    for (const Vec<float>& chain : chains) results[task] += sum(chain);
  });
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return 2 * static_cast<double>(multiply_adds) / elapsed.count();
}

}  // namespace eigencoder
