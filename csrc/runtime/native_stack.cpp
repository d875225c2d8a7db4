#include "runtime/native_stack.h"

#include <pthread.h>

#include "runtime/interpreter.h"

namespace tde {
namespace {

/// The low end of a thread's stack, which no call may start in.
struct StackReserve {
  uintptr_t start = 0;
  size_t size = 0;
};

StackReserve find_reserve() {
#ifdef __linux__
  // Room for the deepest walk and the copy engine's buffers.
  constexpr size_t kMostReserved = size_t{512} << 10U;
  pthread_attr_t attributes;
  if (pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void* start = nullptr;
    size_t size = 0;
    pthread_attr_getstack(&attributes, &start, &size);
    pthread_attr_destroy(&attributes);
    return {reinterpret_cast<uintptr_t>(start), std::min(kMostReserved, size / 2)};
  }
#endif
  return {};
}

}  // namespace

void require_stack() {
  thread_local const StackReserve reserve = find_reserve();
  // A coroutine's own stack lies elsewhere, and passes.
  if (reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) - reserve.start < reserve.size) {
    fail(PyExc_RecursionError, "conversions are nested too deeply for this thread's stack");
  }
}

}  // namespace tde
