// Storage over memory that must not be written.
#pragma once

#include <ATen/core/Tensor.h>

#include "runtime/interpreter.h"

namespace tde {

/// Makes `tensor`'s storage the holder of `owner`, and has it copy its bytes the first time
/// anyone asks for a pointer to write through. Needs compat::kHasMaterializer.
void copy_on_first_write(const at::Tensor& tensor, Owner owner);

/// Makes `tensor`'s storage the holder of `owner`, and notes that it is read-only.
void mark_unprotected(const at::Tensor& tensor, Owner owner);

/// Whether `tensor`'s storage was set up by either function above.
bool holds_read_only_source(const at::Tensor& tensor);

/// Whether a write to `tensor` would reach a read-only source.
bool is_unprotected(const at::Tensor& tensor);

}  // namespace tde
