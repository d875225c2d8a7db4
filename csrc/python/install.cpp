// The private functions behind install() and the launcher's --check.
#include "python/bindings.h"
#include "python/rerouting.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// Stands in for one of torch's Python functions while there is an observer.
py::object choose_side(const std::string& name, py::handle stock, py::handle ours,
                       const py::args& args, const py::kwargs& keywords) {
  if (is_observed()) {
    return steal_or_throw(call_observed(name.c_str(), stock, ours, args, keywords));
  }
  return (current_route() == Route::Stock ? stock : ours)(*args, **keywords);
}

/// Unlike Tensor.data_ptr(), this never makes a copy-on-write tensor copy.
uintptr_t address_of_values(py::handle tensor) {
  if (!is_tensor(tensor)) {
    fail(PyExc_TypeError, "expected a tensor, but found ", type_name(tensor));
  }
  return reinterpret_cast<uintptr_t>(unpack_tensor(tensor).const_data_ptr());
}

}  // namespace

void bind_install(py::module_& module) {
  module.def(
      "_install",
      [](bool shares_read_only, py::handle observer) {
        set_installed(shares_read_only ? Route::Share : Route::Protect, observer);
      },
      py::arg("shares_read_only"), py::arg("observer"));
  module.def("_uninstall", [] { set_installed(Route::Stock, py::none()); });
  module.def("_choose_side", choose_side);
  module.def("_address_of", address_of_values, py::arg("tensor"));
  module.def("_is_plain_eager", is_plain_eager);
}

}  // namespace tde
