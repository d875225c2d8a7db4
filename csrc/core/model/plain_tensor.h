// Which tensors may be read and written through a pointer, and which have to be left to ATen.
#pragma once

#include <c10/core/GradMode.h>

#include "runtime/torch_python.h"

namespace tde {

/// Whether the tensor's values are just what its host memory holds: it is not sparse, quantized,
/// named, on a device, wrapped by a transform or run by __torch_dispatch__.
inline bool is_plain_memory(const at::Tensor& tensor) {
  using c10::DispatchKey;
  constexpr c10::DispatchKeySet kPlain({DispatchKey::CPU, DispatchKey::AutogradCPU,
                                        DispatchKey::ADInplaceOrView, DispatchKey::AutocastCPU,
                                        DispatchKey::Conjugate, DispatchKey::Negative});
  return (tensor.key_set().raw_repr() & ~kPlain.raw_repr()) == 0 && tensor.has_storage() &&
         !(tensor.is_neg() && c10::isIntegralType(tensor.scalar_type(), /*includeBool=*/true));
}

/// Whether it is plain memory, and of a class that overrides nothing.
inline bool is_plain_tensor(py::handle tensor) {
  return is_exact_tensor(tensor) && is_plain_memory(unpack_tensor(tensor));
}

/// Whether autograd, in either mode, would follow an operator on the tensor.
inline bool records_history(const at::Tensor& tensor) {
  return (c10::GradMode::is_enabled() && tensor.requires_grad()) || tensor._fw_grad(0).defined();
}

/// Whether the tensor belongs to an autograd graph, even if none is being recorded now.
inline bool has_history(const at::Tensor& tensor) {
  return tensor.requires_grad() || tensor._fw_grad(0).defined();
}

/// Whether a copy of its values would stand for the tensor in every way.
inline bool is_only_values(py::handle tensor) {
  return is_plain_tensor(tensor) && !has_history(unpack_tensor(tensor));
}

}  // namespace tde
