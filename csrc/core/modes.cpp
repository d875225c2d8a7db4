#include "core/modes.h"

#include <ATen/TracerMode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/lift_fresh.h>

#include "core/torch_python.h"

namespace tde {

at::Tensor publish(at::Tensor raw, c10::Device device, bool shared) {
  if (!is_plain_eager()) {
    if (is_tracing()) {
      // A trace needs an operator to produce the tensor, and a copy keeps one run's in-place
      // writes from the next.
      raw = raw.to(raw.device(), raw.scalar_type(), /*non_blocking=*/false, /*copy=*/!shared);
    }
    const at::tracer::impl::NoTracerDispatchMode untraced;
    const at::AutoDispatchBelowADInplaceOrView below_autograd;
    raw = at::lift_fresh(raw);
  }
  if (device.is_cpu() && raw.is_cpu()) {
    return raw;
  }
  return convert_tensor(raw, device, raw.scalar_type(), /*copy=*/false);
}

at::Tensor convert_tensor(const at::Tensor& tensor, c10::Device device, c10::ScalarType type,
                          bool copy) {
  if (!copy && tensor.device() == device && tensor.scalar_type() == type && is_plain_eager()) {
    return tensor;
  }
  initialize_device(device);
  at::Tensor result;
  without_gil([&] { result = tensor.to(device, type, /*non_blocking=*/false, copy); });
  return result;
}

}  // namespace tde
