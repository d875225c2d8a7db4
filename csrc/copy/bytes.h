// The engine's plain copy of a run of bytes.
#pragma once

#include "copy/kernels/table.h"

namespace tde::copy {

/// memcpy, except where it is ten times slower than a loop. glibc uses `rep movsb` from 2 KiB up,
/// and AMD's Zen 3 runs that a byte at a time when the target's offset in its page is just past
/// the source's.
inline void copy_bytes(std::byte* to, const std::byte* from, int64_t count) {
  const uintptr_t lead =
      (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from)) % 4096;
  if (count >= 2048 && lead != 0 && lead < 32) {
    kernels().copy_close_bytes(to, from, count);
  } else {
    std::memcpy(to, from, count);
  }
}

}  // namespace tde::copy
