// Allocates, fills and delivers a result whose dtype is found while it is being written.
//
// The result is allocated with the dtype of the leaves that have been met, and usually one pass
// fills it. Only an item that needs a wider dtype causes a second.
#pragma once

#include "assemble/nested/row_writer.h"
#include "assemble/nested/walk_context.h"
#include "core/memory/placement.h"

namespace tde {

/// How the rows of the data lie in the result.
enum class Layout : uint8_t {
  Dense,      ///< The data is one row, and the result holds it as it is.
  Joined,     ///< Rows follow one another, each as it is.
  Scattered,  ///< Values are permuted, normalised or padded.
};

/// Walks all the data. It aims the writer at `result` and writes, and returns false if the dtype
/// did not last. With a null writer it only infers.
using Pass = c10::function_ref<bool(RowWriter* writer, const Block& result)>;

/// The result is undefined if only ATen can make it: if a Scattered one has tensors that cannot be
/// read here, or if it `normalises` complex values.
at::Tensor fill_result(WalkContext& context, IntArrayRef shape, const Placement& placement,
                       Layout layout, bool normalises, Pass pass);

}  // namespace tde
