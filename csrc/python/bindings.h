// Each feature adds its own functions and classes to the module.
#pragma once

#include "runtime/torch_python.h"

namespace tde {

/// Binds a function of handles, so that its errors and warnings are those of torch's own.
template <class... Handles>
void define(py::module_& module, const char* name, py::object (*function)(Handles...)) {
  module.def(name, [function](Handles... arguments) {
    return enter_from_pybind([&] { return function(arguments...); });
  });
}

void bind_constructors(py::module_& module);
void bind_batches(py::module_& module);
void bind_datasets(py::module_& module);
void bind_describe(py::module_& module);
void bind_device_types(py::module_& module);
void bind_export(py::module_& module);
void bind_install(py::module_& module);
void bind_transforms(py::module_& module);
/// Registers torch.ops.torch_dlpack_ext.
void register_operators();

/// Serves both the function and the operator of that name.
bool is_device_type(py::handle tensor, const std::string& name);

}  // namespace tde
