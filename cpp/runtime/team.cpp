#include "runtime/team.hpp"

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <exception>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

namespace eigencoder {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kCacheLine = 64;
// How long a worker waits for another team before it sleeps: a few times the cost of waking it.
constexpr std::chrono::microseconds kLinger{150};
// The multiply-adds that a thread must get to repay the tens of microseconds that waking it takes.
constexpr Index kWorkWorthWaking = 1'500'000;

class Backoff {
 public:
  // Returns true once the wait has grown long.
  bool pause() {
    if (++spins_ > kSpinsBeforeYield) {
      std::this_thread::yield();
      return true;
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
    return false;
  }

 private:
  static constexpr Index kSpinsBeforeYield = 2000;
  Index spins_ = 0;
};

// A thread's share of a loop. The owner takes tasks from the front, so that it meets the same data
// in every step; idle threads steal from the back, so that a busy core holds up no one.
class alignas(kCacheLine) TaskQueue {
 public:
  void assign(Range tasks) {
    bounds_.store(static_cast<std::uint64_t>(tasks.end * kEndUnit + tasks.begin),
                  std::memory_order_release);
  }

  // Returns -1 when no task is left.
  Index claim(bool owner) {
    std::uint64_t seen = bounds_.load(std::memory_order_relaxed);
    while (seen % kEndUnit < seen / kEndUnit) {
      if (bounds_.compare_exchange_weak(seen, owner ? seen + 1 : seen - kEndUnit,
                                        std::memory_order_acquire, std::memory_order_relaxed)) {
        return static_cast<Index>(owner ? seen % kEndUnit : seen / kEndUnit - 1);
      }
    }
    return -1;
  }

  static constexpr Index kEndUnit = 1U << 31U;

 private:
  std::atomic<std::uint64_t> bounds_{0};
};

}  // namespace

// Shared with the workers, which may arrive after the team is gone. A worker reads `body` only
// while it holds a task, and a loop does not end while a task is held.
struct TeamState {
  explicit TeamState(int threads) : queues(threads) { std::fegetenv(&float_mode); }

  template <class Action>
  void guarded(const Action& action) {
    if (failed.load(std::memory_order_relaxed)) return;
    try {
      action();
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  template <class AfterTask>
  void drain(int thread, const AfterTask& after_task) {
    const Index count = std::ssize(queues);
    Index finished = 0;
    for (Index offset = 0; offset < count; ++offset) {
      TaskQueue& queue = queues[(thread + offset) % count];
      for (Index task = queue.claim(offset == 0); task >= 0; task = queue.claim(offset == 0)) {
        guarded([&] {
          invoke(body, task, thread);
          after_task();
        });
        ++finished;
      }
    }
    if (finished > 0) unfinished.fetch_sub(finished, std::memory_order_release);
  }

  void serve(int thread) {
    std::fesetenv(&float_mode);
    Index served = 0;
    Backoff backoff;
    for (Index now = loop.load(); now != kClosed; now = loop.load()) {
      if (now == served) {
        backoff.pause();
        continue;
      }
      served = now;
      drain(thread, [] {});
      backoff = {};
    }
  }

  static constexpr Index kClosed = -1;

  alignas(kCacheLine) std::atomic<Index> unfinished{0};
  std::fenv_t float_mode{};
  std::exception_ptr error;
  alignas(kCacheLine) std::atomic<Index> loop{0};
  const void* body = nullptr;
  Team::Invoke invoke = nullptr;
  std::vector<TaskQueue> queues;
  std::atomic<bool> failed{false};
};

namespace {

// Holds as many workers as the largest team has asked for. Concurrent teams share them.
class Pool {
 public:
  static Pool& instance() {
    // Never destroyed: workers outlive static destructors. A forked child has none of the parent's
    // threads and may hold its mutex locked, so it starts afresh.
    static Pool* pool = [] {
      pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
      return new Pool;
    }();
    return *pool;
  }

  void invite(const std::shared_ptr<TeamState>& team, int helpers) {
    {
      const std::scoped_lock lock(mutex_);
      std::erase_if(seats_, [](const Seat& seat) { return seat.team.expired(); });
      for (; workers_ < helpers; ++workers_) std::thread([this] { work(); }).detach();
      for (int thread = 1; thread <= helpers; ++thread) seats_.push_back({team, thread});
    }
    vacancies_ = helpers;
    seat_offered_.notify_all();
  }

 private:
  struct Seat {
    std::weak_ptr<TeamState> team;
    int thread;
  };

  [[noreturn]] void work() {
    for (;;) {
      std::unique_lock lock(mutex_);
      seat_offered_.wait(lock, [this] { return !seats_.empty(); });
      const Seat seat = std::move(seats_.front());
      seats_.pop_front();
      vacancies_ = std::ssize(seats_);
      lock.unlock();
      if (const auto team = seat.team.lock()) team->serve(seat.thread);
      const auto bedtime = Clock::now() + kLinger;
      for (Backoff backoff; vacancies_ == 0 && Clock::now() < bedtime;) backoff.pause();
    }
  }

  std::mutex mutex_;
  std::condition_variable seat_offered_;
  std::deque<Seat> seats_;
  int workers_ = 0;
  // Only a hint for workers that linger; the seats are the truth.
  alignas(kCacheLine) std::atomic<Index> vacancies_{0};
};

// Whether this thread last asked for workers so recently that they would still be lingering.
bool caller_is_looping() {
  thread_local Clock::time_point last_request;
  const auto now = Clock::now();
  return now - std::exchange(last_request, now) < kLinger;
}

}  // namespace

Resources resources_for(Index work, Resources granted) {
  if (work < kSmallestTeamWork || granted.threads == 1) return {1, granted.check_interrupt};
  const auto threads_with = [&](Index work_each) {
    return static_cast<int>(std::clamp<Index>(work / work_each, 1, granted.threads));
  };
  granted.threads = threads_with(kSmallestTeamWork / 2);
  granted.threads_worth_waking = threads_with(kWorkWorthWaking);
  return granted;
}

Team::~Team() {
  if (state_) state_->loop.store(TeamState::kClosed);
}

void Team::checkpoint(int thread) {
  // The first error is the one that reaches the caller; this one only unwinds a task.
  if (state_ && state_->failed.load(std::memory_order_relaxed)) throw std::runtime_error("stopped");
  if (thread != 0 || resources_.check_interrupt == nullptr) return;
  const auto now = Clock::now();
  if (now < next_check_) return;
  const bool first = next_check_ == Clock::time_point{};
  next_check_ = now + std::chrono::milliseconds(50);
  if (!first) resources_.check_interrupt();
}

void Team::recruit() {
  recruited_ = true;
  // Workers stay awake through a loop of calls, so there one waking serves them all.
  const int threads =
      caller_is_looping() ? size() : std::min(size(), resources_.threads_worth_waking);
  if (threads == 1) return;
  state_ = std::make_shared<TeamState>(threads);
  Pool::instance().invite(state_, threads - 1);
}

void Team::share(Index tasks, const void* body, Invoke invoke) {
  const bool divisible = size() > 1 && tasks != 1 && tasks < TaskQueue::kEndUnit;
  if (divisible && !recruited_) recruit();
  if (!divisible || !state_) {
    for (Index task = 0; task < tasks; ++task) {
      invoke(body, task, 0);
      checkpoint();
    }
    return;
  }
  TeamState& state = *state_;
  state.body = body;
  state.invoke = invoke;
  state.unfinished.store(tasks, std::memory_order_relaxed);
  const Index threads = std::ssize(state.queues);
  for (Index thread = 0; thread < threads; ++thread) {
    state.queues[thread].assign(nth_share(thread, threads, tasks));
  }
  state.loop.fetch_add(1, std::memory_order_release);

  const auto check = [this] { checkpoint(); };
  state.drain(0, check);
  for (Backoff backoff; state.unfinished.load(std::memory_order_acquire) != 0;) {
    if (backoff.pause()) state.guarded(check);
  }
  if (state.failed.load()) std::rethrow_exception(std::exchange(state.error, nullptr));
}

}  // namespace eigencoder
