// The threads that help with large copies.
//
// torch's OpenMP pool gives every thread a fixed share and waits for them all, so when each core is
// busy, a short copy waits milliseconds for the scheduler. Here the caller takes pieces of the work
// itself, and helpers take what they find left when they arrive. The caller waits only for pieces
// that a helper has already begun.
#pragma once

#include <c10/util/FunctionRef.h>

#include <cstdint>

namespace tde::copy {

/// Calls `work(piece)` once for each of [0, pieces), on this thread and on up to `helpers` others.
/// While another caller has the helpers, this one works alone. An exception is rethrown here.
void share_out(uint32_t pieces, int helpers, c10::function_ref<void(uint32_t)> work);

}  // namespace tde::copy
