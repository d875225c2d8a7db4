// Storage over memory that must not be written.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/read_only/private_mapping.h"
#include "runtime/interpreter.h"

namespace tde {

/// Makes `tensor`'s storage the holder of `owner`. The first time that anyone asks for a pointer to
/// write through, the storage moves to a private mapping if its bytes are a file's, and else to a
/// copy. `frozen` is as in ArrayView. Needs compat::kHasMaterializer.
void copy_on_first_write(const at::Tensor& tensor, Owner owner, bool frozen);

/// Makes `tensor`'s storage the holder of `owner` and of `mapping`, which shows the same bytes. The
/// storage has moved to the mapping by the time that anyone can write.
void write_to_mapping(const at::Tensor& tensor, Owner owner,
                      std::unique_ptr<PrivateMapping> mapping);

/// Makes `tensor`'s storage the holder of `owner`, and notes that it is read-only.
void mark_unprotected(const at::Tensor& tensor, Owner owner);

/// Whether `tensor`'s storage was set up by one of the functions above.
bool holds_read_only_source(const at::Tensor& tensor);

/// Whether a write to `tensor` would reach a read-only source.
bool is_unprotected(const at::Tensor& tensor);

/// Moves `tensor` off a protected source, with no warning. Call it before writing through a
/// pointer, which would otherwise look like a mere request for one.
void prepare_to_write(const at::Tensor& tensor);

}  // namespace tde
