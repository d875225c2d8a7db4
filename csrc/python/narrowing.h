// The check of Fit::Exact for a tensor of any kind.
#pragma once

#include "core/transfer.h"

namespace tde {

/// Raises as require_fit() does. A device tensor is checked on its device. A traced tensor has no
/// values yet, so an assertion is traced instead.
void require_tensor_fits(py::handle tensor, ScalarType to, Locator locate);

}  // namespace tde
