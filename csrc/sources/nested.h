// Makes a tensor of nested sequences, or of a single Python number.
#pragma once

#include "core/decision.h"
#include "sources/walker.h"

namespace tde {

/// Allocates a row-major host tensor.
using Allocator = c10::function_ref<at::Tensor(IntArrayRef shape, ScalarType type)>;

/// Runs a new walker to the end. With no `device`, the result is where its first array is.
at::Tensor build_nested(Walker& walker, std::optional<c10::Device> device, Allocator allocate);

/// As build_nested(), for a walker that already has its shape.
at::Tensor write_nested(Walker& walker, c10::Device device, Allocator allocate);

}  // namespace tde
