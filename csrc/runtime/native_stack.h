// Keeps a producer that calls back into us from overflowing the native stack. CPython's own limit
// counts calls, and assumes smaller frames than ours.
#pragma once

namespace tde {

/// Raises RecursionError if this thread's stack is nearly used up.
void require_stack();

}  // namespace tde
