// Ordering against other libraries' CUDA and ROCm streams. It goes through torch.cuda, so no
// toolkit is needed to build.
#pragma once

#include <ATen/dlpack.h>
#include <c10/core/Device.h>

#include <cstdint>

namespace tde {

/// kDLCUDA or kDLROCM: what this torch's "cuda" is.
DLDeviceType torch_gpu_type();

/// The handle of torch's current stream on a GPU. The default stream is 0.
uintptr_t current_stream(int device_index);

/// Makes torch's current stream wait for the work now queued on the stream `handle`.
void wait_for_stream(int device_index, uintptr_t handle);

/// Waits for torch's queued work. A producer may reuse its memory as soon as it is released, and
/// knows nothing of a copy that is still running on torch's stream.
void finish_queued_work(c10::Device device);

}  // namespace tde
