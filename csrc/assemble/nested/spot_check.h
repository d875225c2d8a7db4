// Looks at a few of a sequence's items, to learn whether its array can stand for them all.
#pragma once

#include "sources/classify.h"

namespace tde {

/// Item `index` by position, or null if the object will not give it.
py::object item_at(py::handle object, const Traits& traits, int64_t index);

/// Follows item 0 down, as torch does, for at most `levels` levels. Stops early at an ndarray, a
/// NumPy record or an empty sequence, and gives null where torch would fail. `levels` is left at
/// those not taken.
py::object first_leaf(py::handle object, const Traits& traits, int64_t& levels);

/// Whether the lengths on the way to the first or the last leaf, or those two values, contradict
/// the host array `view`. Items that torch could make nothing of contradict nothing.
bool items_contradict(py::handle object, const ArrayView& view);

/// What a 0-d array says that its number is, if that is not the one in `view`, and else null. It
/// may raise instead, as a quantity with units does.
py::object number_if_different(py::handle object, const ArrayView& view);

/// Whether the item that the masked array `masked` first hides is masked in `object` too.
bool items_share_mask(py::handle object, py::handle masked);

}  // namespace tde
