// A second tensor over a tensor's memory, as a round trip through DLPack would make it.
#pragma once

#include <ATen/core/Tensor.h>

namespace tde {

/// The same memory as DLPack would give it: with its own version counter and inference status, and
/// with none of the storage around it.
at::Tensor unrelated_alias(const at::Tensor& tensor);

}  // namespace tde
