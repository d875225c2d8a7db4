#include "runtime/modes.h"

#include <ATen/TracerMode.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/ops/lift_fresh.h>

#include "runtime/torch_python.h"

namespace tde {

at::Tensor announce(at::Tensor raw, bool shared) {
  if (is_plain_eager()) {
    return raw;
  }
  if (is_tracing()) {
    // A trace needs an operator to produce the tensor, and a copy keeps one run's in-place writes
    // from the next.
    raw = raw.to(raw.device(), raw.scalar_type(), /*non_blocking=*/false, /*copy=*/!shared);
  }
  const at::tracer::impl::NoTracerDispatchMode untraced;
  const at::AutoDispatchBelowADInplaceOrView below_autograd;
  return at::lift_fresh(raw);
}

}  // namespace tde
