// Carries out a Decision: an ArrayView becomes a tensor.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convert/share_or_copy.h"

namespace tde {

/// The constructors' result. Raises ValueError if CopyMode::Never cannot be honoured.
at::Tensor to_tensor(ArrayView&& view, const Request& request);

/// A tensor over the view's memory, unprotected and unseen by modes, which takes its owner.
/// There must be no layout_obstacle().
at::Tensor share(ArrayView&& view);

/// A device view as a tensor on its device: shared if it can be, and else repaired there. It has
/// been announced to the modes. It is for reading at once, and its source outlives that work.
at::Tensor device_tensor(ArrayView&& view);

}  // namespace tde
