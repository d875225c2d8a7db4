// Makes one dense tensor of nested sequences, or of a single Python number.
//
// The result is allocated from the outline and the first leaf's dtype, and usually one walk fills
// it. Only an item that needs a wider dtype causes a second.
#pragma once

#include "assemble/outline.h"
#include "core/placement.h"

namespace tde {

/// `shape` is that of the outline of `data`, or else one that `data` is required to have.
at::Tensor assemble_dense(Survey& survey, py::handle data, IntArrayRef shape,
                          const Placement& placement);

}  // namespace tde
