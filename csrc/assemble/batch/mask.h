// Tells the values of a padded batch from its padding.
#pragma once

#include "assemble/batch/row_source.h"

namespace tde {

/// A host mask that broadcasts against the batch, which `rendering` permutes.
at::Tensor mark_values(RowSource& rows, const BatchShape& batch, const Rendering& rendering,
                       bool pads_left, const Placement& placement);

/// The mask for the caller, which has only the batch's axis and the ragged ones.
at::Tensor make_mask(RowSource& rows, const BatchShape& batch, const Rendering& rendering,
                     bool pads_left, const Placement& placement);

/// Delivers a mask or offsets. A graph that is being captured cannot read the host, so there they
/// are written by the device itself.
at::Tensor deliver_lengths(const Placement& placement, at::Tensor filled);

/// Writes true to every element of a part of a mask.
void mark_true(std::byte* start, IntArrayRef shape, IntArrayRef strides);

}  // namespace tde
