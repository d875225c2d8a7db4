// Hands a natively made tensor to whatever is watching the dispatcher: dispatch modes, tracers,
// fake tensors and torch.func transforms.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace tde {

/// Whether nothing is watching, so that memory may be read and written directly.
inline bool is_plain_eager() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included.raw_repr() & ~c10::default_included_set.raw_repr()) == 0;
}

inline bool is_faking() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)
      .has_value();
}

/// Hides the operators called in its scope from every watcher.
class Unwatched {
 public:
  Unwatched()
      : guard_(c10::default_included_set, c10::impl::tls_local_dispatch_key_set().excluded_) {}

 private:
  c10::impl::ForceDispatchKeyGuard guard_;
};

/// Sets, for its scope, which __torch_function__ overrides are consulted.
class TorchFunctionState {
 public:
  explicit TorchFunctionState(at::impl::TorchFunctionDisabledState state) {
    at::impl::PythonTorchFunctionTLS::set_disabled_state(state);
  }
  TorchFunctionState(const TorchFunctionState&) = delete;
  TorchFunctionState& operator=(const TorchFunctionState&) = delete;
  ~TorchFunctionState() { at::impl::PythonTorchFunctionTLS::set_disabled_state(before_); }

 private:
  at::impl::TorchFunctionDisabledState before_ =
      at::impl::PythonTorchFunctionTLS::get_disabled_state();
};

/// Introduces `raw` as a constant, as torch's constructors do, and moves it to `device`.
/// `shared` says that writes to the result must reach raw's memory.
at::Tensor publish(at::Tensor raw, c10::Device device, bool shared);

/// Tensor::to, with the device initialised and the GIL released.
at::Tensor convert_tensor(const at::Tensor& tensor, c10::Device device, c10::ScalarType type,
                          bool copy);

}  // namespace tde
