#include "copy/schedule.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>
#include <pthread.h>
#include <torch/csrc/stable/c/shim.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <utility>

namespace tde::copy {
namespace {

/// About a tenth of a second of work, which is how long Ctrl-C may have to wait.
constexpr int64_t kStretchTraffic = int64_t{512} << 20;

/// Up to this much, one thread finishes before a second has started.
constexpr int64_t kThreadTraffic = int64_t{512} << 10;

// A forked child inherits OpenMP's record of its threads but not the threads, and would wait for
// them for ever.
bool in_forked_child = false;

// That goes for torch's operators in the child too. We start threads for inputs that torch converts
// without any, so a thread that may have done so dismisses them before it forks. They come back
// when they are next needed.
thread_local bool started_threads = false;

/// Looked up, not linked: the OpenMP runtime is torch's choice, and old ones lack this.
auto* const pause_pool =
    reinterpret_cast<int (*)(int kind)>(dlsym(RTLD_DEFAULT, "omp_pause_resource_all"));

void dismiss_threads() {
  constexpr int kSoftPause = 1;
  if (std::exchange(started_threads, false) && pause_pool != nullptr) {
    pause_pool(kSoftPause);
  }
}

[[maybe_unused]] const int fork_handler =
    pthread_atfork(dismiss_threads, nullptr, [] { in_forked_child = true; });

/// at::parallel_for as compiled into torch. The inline one would run on our compiler's OpenMP
/// runtime, which need not be torch's.
void spread(int64_t first, int64_t last, int64_t grain,
            c10::function_ref<void(int64_t, int64_t)> work) {
  struct Job {
    decltype(work) run;
    std::atomic<bool> failed;
    std::exception_ptr error;
  } job{work, false, nullptr};
  const auto run_part = [](int64_t begin, int64_t end, void* context) {
    Job& shared = *static_cast<Job*>(context);
    try {
      shared.run(begin, end);
    } catch (const std::exception&) {  // The C interface would drop its type and message.
      if (!shared.failed.exchange(true)) {
        shared.error = std::current_exception();
      }
    }
  };
  started_threads = true;
  TORCH_CHECK(torch_parallel_for(first, last, grain, run_part, &job) == AOTI_TORCH_SUCCESS,
              "torch's thread pool failed to run a copy");
  if (job.error) {
    std::rethrow_exception(job.error);
  }
}

}  // namespace

bool may_use_threads() {
  return !in_forked_child;
}

void schedule(int64_t units, int64_t traffic, Runner runner,
              c10::function_ref<void(int64_t, int64_t)> work) {
  if (traffic < kLargeTraffic) {
    work(0, units);
    return;
  }
  const int64_t unit_traffic = std::max<int64_t>(1, traffic / units);
  const int64_t stretch_units = std::max<int64_t>(1, kStretchTraffic / unit_traffic);
  const int64_t grain = std::max<int64_t>(1, kThreadTraffic / unit_traffic);
  for (int64_t first = 0; first < units; first += stretch_units) {
    const int64_t last = std::min(units, first + stretch_units);
    const auto stretch = [&] {
      if (in_forked_child) {
        work(first, last);
      } else {
        spread(first, last, grain, work);
      }
    };
    if (runner != nullptr) {
      runner(stretch);
    } else {
      stretch();
    }
  }
}

}  // namespace tde::copy
