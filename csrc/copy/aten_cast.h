// The contiguous conversions that ATen does as fast as we could, left to it.
#pragma once

#include "copy/element.h"

namespace tde::copy {

/// Whether to use aten_cast() for `count` consecutive elements.
bool suits_aten(const Target& to, const Input& from, int64_t count);

/// Unseen by any mode. It may start threads, so it needs may_use_threads().
void aten_cast(std::byte* to, ScalarType to_type, const std::byte* from, ScalarType from_type,
               int64_t count);

}  // namespace tde::copy
