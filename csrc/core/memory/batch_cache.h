// Keeps the memory of large freed batches for the next ones. The kernel clears every fresh page on
// its first write, which takes longer than filling a batch does.
#pragma once

#include <c10/core/Storage.h>

namespace tde {

/// Smaller blocks are left to malloc, which reuses them well enough.
constexpr size_t kLeastReused = size_t{1} << 20U;

/// Host memory, which goes to the cache when the storage is freed, on whatever thread.
c10::Storage reused_storage(size_t bytes);

/// Sets the most bytes that the cache may hold, frees the excess at once, and returns the old
/// limit.
size_t set_cache_limit(size_t bytes);

}  // namespace tde
