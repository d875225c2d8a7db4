#include "runtime/streams.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "runtime/interpreter.h"

namespace tde {
namespace {

py::handle cuda_module() {
  static Imported cuda("torch", "cuda");
  return cuda.get();
}

}  // namespace

DLDeviceType torch_gpu_type() {
  static Imported version("torch", "version");
  return version.get().attr("hip").is_none() ? kDLCUDA : kDLROCM;
}

uintptr_t current_stream(int device_index) {
  return cuda_module().attr("current_stream")(device_index).attr("cuda_stream").cast<uintptr_t>();
}

void wait_for_stream(int device_index, uintptr_t handle) {
  if (handle == current_stream(device_index)) {
    return;
  }
  const py::handle cuda = cuda_module();
  const py::object other = handle == 0 ? cuda.attr("default_stream")(device_index)
                                       : cuda.attr("ExternalStream")(handle, device_index);
  cuda.attr("current_stream")(device_index).attr("wait_stream")(other);
}

void finish_queued_work(c10::Device device) {
  if (device.is_cuda() || device.is_xpu()) {
    const c10::Stream stream = c10::impl::VirtualGuardImpl(device.type()).getStream(device);
    without_gil([&] { stream.synchronize(); });
  }
}

}  // namespace tde
