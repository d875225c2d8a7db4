// Makes the batch for stack() and pad(): in one native pass if it can, and else through ATen. That
// is for rows or terms that autograd, a device or a tracer holds, and for complex values to
// normalise.
#pragma once

#include "assemble/batch/row_source.h"

namespace tde {

/// `batch` is what `rows` have been measured with.
at::Tensor build_batch(RowSource& rows, const BatchShape& batch, const Padding& padding,
                       const SampleTransform& transform, const PlaceOptions& place);

}  // namespace tde
