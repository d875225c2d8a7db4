#include "sources/protocols/devices.h"

#include <ATen/Context.h>

#include "runtime/streams.h"
#include "runtime/torch_python.h"

namespace tde {

bool torch_has_device(int64_t device_type) {
  switch (device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return true;
    case kDLCUDA:
    case kDLCUDAManaged:
      return at::hasCUDA() && torch_gpu_type() == kDLCUDA;
    case kDLROCM:
      return at::hasCUDA() && torch_gpu_type() == kDLROCM;
    case kDLOneAPI:
      return at::hasXPU();
    case kDLMetal:
      return at::hasMPS();
    case kDLMAIA:
      return at::hasMAIA();
    case kDLExtDev:
      return c10::impl::hasDeviceGuardImpl(c10::kPrivateUse1);
    default:
      return false;
  }
}

DLDeviceType interface_device_type() {
  return !at::hasCUDA() && has_stream_handles(c10::kPrivateUse1) ? kDLExtDev : torch_gpu_type();
}

std::optional<c10::DeviceIndex> index_from_pointer(const ArrayView& view) {
  if (!torch_has_device(view.device.device_type) || view.data == nullptr) {
    return std::nullopt;
  }
  const c10::DeviceType type = device_of(view).type();
  initialize_device(type);
  try {
    const c10::Device device = at::globalContext().getDeviceFromPtr(view.data, type);
    return device.has_index() ? std::optional(device.index()) : std::nullopt;
  } catch (const c10::Error&) {
    return std::nullopt;
  }
}

}  // namespace tde
