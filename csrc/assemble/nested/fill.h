// Allocates, fills and delivers a result whose dtype is found while it is being written.
//
// The result is allocated with the dtype of the leaves that have been met, and usually one pass
// fills it. Only an item that needs a wider dtype causes a second.
#pragma once

#include "assemble/nested/row_writer.h"
#include "assemble/nested/walk_context.h"
#include "core/memory/placement.h"

namespace tde {

/// Walks all the data. It aims the writer at `result` and writes, and returns false if the dtype
/// did not last. With a null writer it only infers.
using Pass = c10::function_ref<bool(RowWriter* writer, const Block& result)>;

/// Tensors that cannot be read here are spliced in by ATen if the result `is_in_order`, holding the
/// values as the walk meets them and nothing else. Otherwise they leave it undefined, as do complex
/// values if it `normalises`.
at::Tensor fill_result(WalkContext& context, IntArrayRef shape, const Placement& placement,
                       bool is_in_order, bool normalises, Pass pass);

}  // namespace tde
