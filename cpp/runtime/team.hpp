#pragma once

#include <chrono>
#include <limits>
#include <memory>

#include "runtime/index.hpp"

namespace eigencoder {

// What a caller grants one operation.
struct Resources {
  int threads = 1;
  // Called now and then on the calling thread; it cancels the operation by throwing.
  void (*check_interrupt)() = nullptr;
  // How many of the threads have enough work to repay waking them for this operation alone.
  int threads_worth_waking = std::numeric_limits<int>::max();
};

struct TeamState;

// The calling thread plus workers borrowed from the process's pool. Workers join at the first
// parallel loop, spin between loops, and go back to sleep soon after the team is destroyed.
class Team {
 public:
  explicit Team(Resources resources = {}) : resources_(resources) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // The most threads that take part. Those that stay asleep leave their tasks to the others.
  [[nodiscard]] int size() const { return resources_.threads; }

  // Calls body(task, thread) for every task in [0, tasks). `work` estimates the loop's
  // multiply-adds: a small loop costs less than handing it over.
  template <class Body>
  void run(Index tasks, Index work, const Body& body) {
    if (work < kSmallestSharedWork) {
      for (Index task = 0; task < tasks; ++task) body(task, 0);
      return;
    }
    share(tasks, &body, [](const void* erased, Index task, int thread) {
      (*static_cast<const Body*>(erased))(task, thread);
    });
  }

  // Throws if the operation is cancelled. Long tasks call it with their thread number.
  void checkpoint(int thread = 0);

  using Invoke = void (*)(const void*, Index, int);

 private:
  static constexpr Index kSmallestSharedWork = 100'000;

  void share(Index tasks, const void* body, Invoke invoke);
  void recruit();

  Resources resources_;
  bool recruited_ = false;
  std::shared_ptr<TeamState> state_;
  std::chrono::steady_clock::time_point next_check_;
};

// An operation of fewer multiply-adds never has a second thread.
inline constexpr Index kSmallestTeamWork = 600'000;

// The part of a grant that `work` multiply-adds can keep busy. It depends on nothing else.
Resources resources_for(Index work, Resources granted);

}  // namespace eigencoder
