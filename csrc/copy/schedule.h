// Spreads large work over as many threads as torch.set_num_threads allows.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace tde::copy {

/// Runs one stretch of large work. It lets a caller drop a lock around the stretch, and throw
/// between two stretches, without the engine knowing of either. May be null.
using Runner = void (*)(c10::function_ref<void()> stretch);

/// Work that moves fewer bytes than this runs at once on the calling thread.
constexpr int64_t kLargeTraffic = int64_t{256} << 10;

/// Calls `work(first, last)` on ranges that cover [0, units). `traffic` is the bytes they move.
void schedule(int64_t units, int64_t traffic, Runner runner,
              c10::function_ref<void(int64_t, int64_t)> work);

}  // namespace tde::copy
