// Turns an untrusted DLPack descriptor into a validated ArrayView.
#pragma once

#include "core/model/array_view.h"
#include "torch_dlpack_ext/managed_tensor.h"

namespace tde {

/// Sets everything but the owner. Raises BufferError or ValueError, naming the field at fault.
ArrayView view_descriptor(const torch_dlpack_ext::ManagedTensor& managed);

/// Pinned memory is host memory, and managed memory is CUDA memory.
DLDeviceType memory_type(int64_t device_type);

}  // namespace tde
