// Each feature adds its own functions and classes to the module.
#pragma once

#include "core/interpreter.h"

namespace tde {

void bind_constructors(py::module_& module);
void bind_describe(py::module_& module);
void bind_device_types(py::module_& module);
void bind_copy_into(py::module_& module);
void bind_export(py::module_& module);
void bind_collate(py::module_& module);
/// Registers torch.ops.torch_dlpack_ext.
void register_operators();

// What the operators share with the functions.
void copy_into(py::handle destination, py::handle source);
bool is_device_type(py::handle tensor, const std::string& name);

}  // namespace tde
