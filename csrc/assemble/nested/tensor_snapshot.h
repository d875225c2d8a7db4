// Gets at the values of a tensor of any kind: a subclass, or one that is sparse, quantized, traced
// or on a device.
#pragma once

#include "core/model/value_range.h"

namespace tde {

/// The values in a new plain host tensor, copied by the tensor's own class's rules.
at::Tensor snapshot(py::handle tensor);

/// Raises as require_fit() does. A device tensor is checked on its device. A
/// traced tensor has no values yet, so an assertion is traced instead.
void require_tensor_fits(py::handle tensor, ScalarType to, Rules rules, Locator locate);

}  // namespace tde
