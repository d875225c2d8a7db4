#include "core/memory/batch_cache.h"

#include <pthread.h>

#include <bit>
#include <list>
#include <mutex>
#include <utility>

#include "core/memory/leased_storage.h"
#include "core/memory/placement.h"

namespace tde {
namespace {

/// A block that this many requests in a row have passed over is of a size no longer in use.
constexpr uint64_t kMostPassedOver = 32;

struct Spare {
  c10::DataPtr memory;
  size_t capacity = 0;
  uint64_t freed_at = 0;  ///< The number of requests until then.
};
/// A block in use is a list of one, so that giving it back allocates nothing.
using Spares = std::list<Spare>;

struct Cache {
  std::mutex mutex;
  Spares spares;  ///< The most recently freed comes first.
  size_t held = 0;
  size_t limit = size_t{512} << 20U;
  uint64_t requests = 0;

  /// Takes out the stale blocks, and the oldest others beyond `most` bytes. The caller frees them
  /// once it has let go of the mutex.
  Spares trim(size_t most) {
    Spares dropped;
    while (!spares.empty() &&
           (held > most || requests - spares.back().freed_at > kMostPassedOver)) {
      held -= spares.back().capacity;
      dropped.splice(dropped.end(), spares, std::prev(spares.end()));
    }
    return dropped;
  }
};

/// Never destroyed, as tensors may be freed after static objects are.
Cache& reuse_cache = *new Cache();

// In a forked child the spare pages would be copied as they were written, and until then would keep
// the parent's old contents alive.
[[maybe_unused]] const int reuse_fork_handlers =
    pthread_atfork([] { reuse_cache.mutex.lock(); }, [] { reuse_cache.mutex.unlock(); },
                   [] {
                     reuse_cache.trim(0);
                     reuse_cache.mutex.unlock();
                   });

/// Gives its block to the cache when it ends.
struct BlockLease final : c10::intrusive_ptr_target {
  Spares block;

  ~BlockLease() override {
    Spares dropped;
    const std::scoped_lock lock(reuse_cache.mutex);
    if (!block.empty() && block.front().capacity <= reuse_cache.limit) {
      block.front().freed_at = reuse_cache.requests;
      reuse_cache.held += block.front().capacity;
      reuse_cache.spares.splice(reuse_cache.spares.begin(), block);
      dropped = reuse_cache.trim(reuse_cache.limit);
    }
  }
};

/// Moves a spare that holds `bytes` without much waste to `block`, if there is one.
void take_spare(size_t bytes, Spares& block) {
  Spares dropped;
  const std::scoped_lock lock(reuse_cache.mutex);
  ++reuse_cache.requests;
  const auto found = std::ranges::find_if(reuse_cache.spares, [bytes](const Spare& spare) {
    return spare.capacity >= bytes && spare.capacity <= bytes + bytes / 4;
  });
  if (found != reuse_cache.spares.end()) {
    reuse_cache.held -= found->capacity;
    block.splice(block.begin(), reuse_cache.spares, found);
  }
  dropped = reuse_cache.trim(reuse_cache.limit);
}

c10::DataPtr allocate_fresh(size_t bytes) {
  try {
    return Placement::allocate_bytes(bytes);
  } catch (const c10::Error&) {
    set_cache_limit(set_cache_limit(0));  // The spares may be what is in the way.
    return Placement::allocate_bytes(bytes);
  }
}

}  // namespace

c10::Storage reused_storage(size_t bytes) {
  const auto lease = c10::make_intrusive<BlockLease>();
  Spares& block = lease->block;
  take_spare(bytes, block);
  if (block.empty()) {
    // Sizes are rounded up by at most an eighth, so that batches of nearly one size can swap
    // blocks.
    const size_t step = std::bit_floor(bytes) / 8;
    const size_t capacity = (bytes + step - 1) / step * step;
    block.push_back({allocate_fresh(capacity), capacity});
  }
  return leased_storage(block.front().memory.get(), bytes, lease, /*resizable=*/true);
}

size_t set_cache_limit(size_t bytes) {
  Spares dropped;
  const std::scoped_lock lock(reuse_cache.mutex);
  dropped = reuse_cache.trim(bytes);
  return std::exchange(reuse_cache.limit, bytes);
}

}  // namespace tde
