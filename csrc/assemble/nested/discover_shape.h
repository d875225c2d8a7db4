// Finds the shape of nested data by following item 0 down, as torch does. Nothing else is looked
// at, so a walk must still check the other items against it.
#pragma once

#include "assemble/nested/walk_context.h"

namespace tde {

struct DiscoveredShape {
  Dims shape;
  bool ends_at_null = false;
  std::optional<c10::Device> device;  ///< Of the first array, if the first leaf is one.
};

/// Also gives `context` the dtype of the first leaf, as a first guess at that of the whole.
DiscoveredShape discover_shape(WalkContext& context, py::handle data);

/// The same for all of a batch. If it has nothing but nulls, its precedent says what lies in them.
DiscoveredShape discover_batch_shape(WalkContext& context, py::handle data);

}  // namespace tde
