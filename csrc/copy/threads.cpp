#include "copy/threads.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <system_error>
#include <thread>
#include <utility>

namespace tde::copy {
namespace {

using std::chrono::microseconds;

/// Waking a thread takes about this long, so a helper stays up that long in case more work follows.
constexpr microseconds kHelperPatience{100};
/// A piece rarely takes longer, unless its helper has lost its core.
constexpr microseconds kCallerPatience{200};

/// It never yields, as on a busy machine that would give the core away for a whole time slice.
template <class Condition>
bool spin_until(microseconds patience, Condition is_met) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!is_met()) {
    if (std::chrono::steady_clock::now() > deadline) {
      return false;
    }
  }
  return true;
}

/// Moves this thread off `core` if it is there, and returns whether it is now elsewhere. The kernel
/// often wakes a thread on its waker's core, where the two could only take turns.
bool keep_off(int core) {
  if (core < 0 || sched_getcpu() != core) {
    return true;
  }
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) {
    return false;
  }
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  const bool moved = sched_setaffinity(0, sizeof(others), &others) == 0;
  sched_setaffinity(0, sizeof(allowed), &allowed);
  return moved;
}

/// A pool is never destroyed, and its threads are never joined, so nothing waits for them at exit.
class Pool {
 public:
  Pool() { sem_init(&alarm_, /*pshared=*/0, 0); }

  /// Returns false, having done nothing, if another caller has the pool.
  bool run(uint32_t pieces, int helpers, c10::function_ref<void(uint32_t)> work) {
    if (taken_.test_and_set(std::memory_order_acquire)) {
      return false;
    }
    work_ = work;
    caller_core_ = sched_getcpu();
    left_ = {0, pieces};
    failed_.clear();
    seats_ = helpers * kFreeSeat;
    rouse(helpers);
    take_pieces(/*from_front=*/true);

    seats_ &= kFreeSeat - 1;
    spin_until(kCallerPatience, [this] { return seats_ == 0; });
    while (const uint32_t working = seats_) {
      seats_.wait(working);
    }
    const std::exception_ptr error = std::exchange(error_, nullptr);
    taken_.clear(std::memory_order_release);
    if (error) {
      std::rethrow_exception(error);
    }
    return true;
  }

 private:
  struct alignas(8) Interval {
    uint32_t begin;
    uint32_t end;
  };

  static constexpr uint32_t kFreeSeat = 1U << 16U;

  /// Starts or wakes threads until `helpers` are up, and waits for none of them.
  void rouse(int helpers) {
    try {
      for (; threads_ < helpers; ++threads_) {
        std::thread([this] { help(); }).detach();
      }
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): fewer threads do as well.
    }
    for (int missing = std::min(helpers, threads_) - (threads_ - asleep_); missing > 0; --missing) {
      --asleep_;
      sem_post(&alarm_);
    }
  }

  [[noreturn]] void help() {
    for (;;) {
      if (keep_off(caller_core_) && spin_until(kHelperPatience, [this] { return take_seat(); })) {
        take_pieces(/*from_front=*/false);
        if (--seats_ == 0) {
          seats_.notify_one();
        }
      } else {
        ++asleep_;
        while (sem_wait(&alarm_) != 0) {  // A signal interrupts it.
        }
      }
    }
  }

  bool take_seat() {
    uint32_t seats = seats_;
    return seats >= kFreeSeat && seats_.compare_exchange_strong(seats, seats - kFreeSeat + 1);
  }

  /// The caller and the helpers start from opposite ends, which keeps them off each other's pages,
  /// and leaves each with much the same part of the data from one call to the next.
  void take_pieces(bool from_front) {
    for (Interval left = left_; left.begin < left.end;) {
      const Interval rest =
          from_front ? Interval{left.begin + 1, left.end} : Interval{left.begin, left.end - 1};
      if (!left_.compare_exchange_weak(left, rest)) {
        continue;
      }
      try {
        work_(from_front ? left.begin : rest.end);
      } catch (const std::exception&) {
        if (!failed_.test_and_set()) {
          error_ = std::current_exception();
        }
      }
      left = left_;
    }
  }

  std::atomic_flag taken_;  ///< Set while a caller has the pool.
  /// Counts the helpers that may still join, in units of kFreeSeat, plus those that are working. A
  /// helper touches the job only while it is counted here.
  alignas(64) std::atomic<uint32_t> seats_ = 0;
  alignas(64) std::atomic<Interval> left_{};  ///< The pieces that nobody has taken.
  c10::function_ref<void(uint32_t)> work_;
  std::atomic_flag failed_;
  std::exception_ptr error_;

  std::atomic<int> caller_core_ = -1;
  int threads_ = 0;
  std::atomic<int> asleep_ = 0;
  sem_t alarm_{};
};

// A forked child has none of the threads, so it starts afresh.
Pool* pool = new Pool();
[[maybe_unused]] const int pool_fork_handler =
    pthread_atfork(nullptr, nullptr, [] { new (pool) Pool(); });

}  // namespace

void share_out(uint32_t pieces, int helpers, c10::function_ref<void(uint32_t)> work) {
  if (helpers > 0 && pool->run(pieces, helpers, work)) {
    return;
  }
  for (uint32_t piece = 0; piece < pieces; ++piece) {
    work(piece);
  }
}

}  // namespace tde::copy
