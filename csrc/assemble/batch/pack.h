// pack(): rows of different lengths are joined end to end.
#pragma once

#include "core/memory/placement.h"
#include "runtime/interpreter.h"

namespace tde {

/// The values and the offsets. It knows nothing of torch-function modes: a default device must
/// already be in `place`.
std::pair<at::Tensor, at::Tensor> pack(py::handle rows, std::optional<ScalarType> dtype,
                                       py::handle nulls, const PlaceOptions& place);

}  // namespace tde
