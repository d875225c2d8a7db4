// Working alongside torch's modes, by which this code means everything that intercepts operators in
// the dispatcher: dispatch modes, tracers, fake tensors and torch.func transforms.
//
// We fill tensors through raw pointers, which no mode can see or follow. So a new tensor is made
// below the dispatcher, filled, and only then announced to the modes as a constant.
#pragma once

#include <ATen/PythonTorchFunctionTLS.h>
#include <ATen/core/Tensor.h>
#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>

namespace tde {

/// Whether no mode is active, so that memory may be read and written directly.
inline bool is_plain_eager() {
  const c10::DispatchKeySet included = c10::impl::tls_local_dispatch_key_set().included_;
  return (included.raw_repr() & ~c10::default_included_set.raw_repr()) == 0;
}

/// Whether the only modes are ordinary TorchDispatchModes, which may look at operators but build no
/// graph of them. torch's constructors read tensors in a list behind the back of those.
inline bool is_only_observed() {
  using Key = c10::impl::TorchDispatchModeKey;
  using Modes = c10::impl::TorchDispatchModeTLS;
  const uint64_t harmless = c10::default_included_set.raw_repr() | c10::python_ks.raw_repr();
  return (c10::impl::tls_local_dispatch_key_set().included_.raw_repr() & ~harmless) == 0 &&
         !Modes::get_mode(Key::PROXY) && !Modes::get_mode(Key::FUNCTIONAL);
}

/// Whether a FakeTensorMode is active.
inline bool is_faking() {
  return c10::impl::TorchDispatchModeTLS::get_mode(c10::impl::TorchDispatchModeKey::FAKE)
      .has_value();
}

/// Hides the operators called in its scope from every mode.
class HiddenFromModes {
 public:
  HiddenFromModes()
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

/// Shows a natively made tensor to the active modes as a constant, as torch's constructors do, and
/// returns what they make of it. `shared` says that writes to the result must reach raw's memory.
at::Tensor announce(at::Tensor raw, bool shared);

}  // namespace tde
