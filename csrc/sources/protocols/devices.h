// Works out which of torch's devices foreign memory is on.
#pragma once

#include "core/model/array_view.h"

namespace tde {

/// Whether this torch can use memory of a DLPack device type, which may be any number.
bool torch_has_device(int64_t device_type);

/// What __cuda_array_interface__ describes: CUDA or ROCm memory, or where there is none, that of a
/// backend with streams like theirs.
DLDeviceType interface_device_type();

/// The index of the device that holds the view, as its backend says. No value if it cannot tell.
std::optional<c10::DeviceIndex> index_from_pointer(const ArrayView& view);

}  // namespace tde
