// Whether blocks of memory share bytes, with each other or with themselves.
#pragma once

#include "core/model/array_view.h"

namespace tde {

/// Whether any byte belongs to two of the block's elements. Exact.
bool overlaps_itself(const Block& block);

/// Whether the bytes spanned by `view`, or by any of its parts, reach into those of `block`.
bool may_overlap(const ArrayView& view, const Block& block);

}  // namespace tde
