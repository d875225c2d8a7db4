// The little that is needed of libtorch_python. Its headers are slow to compile, so only
// torch_python.cpp includes them.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>

#include "runtime/interpreter.h"

namespace tde {

PyTypeObject* tensor_class();
inline bool is_tensor(py::handle object) {
  return PyObject_TypeCheck(object.ptr(), tensor_class()) != 0;
}
/// torch.Tensor or torch.nn.Parameter, neither of which overrides anything.
bool is_exact_tensor(py::handle object);
const at::Tensor& unpack_tensor(py::handle object);
py::object wrap_tensor(at::Tensor tensor);
c10::Storage unpack_storage(py::handle object);
at::Generator unpack_generator(py::handle object);

/// Takes what torch takes as `dtype=`; no value for anything else.
std::optional<c10::ScalarType> unpack_dtype(py::handle object);
py::object wrap_dtype(c10::ScalarType type);
/// As Python prints it: "torch.float32".
std::string dtype_name(c10::ScalarType type);

/// Takes what torch takes as `device=`; no value for another type of object.
std::optional<c10::Device> unpack_device(py::handle object);
py::object wrap_device(c10::Device device);

/// The CPU, unless torch.set_default_tensor_type chose otherwise.
c10::Device default_tensor_device();
void initialize_device(c10::Device device);

/// Tells a torch.jit.trace in progress, if any, that `function` made a constant.
void warn_if_tracing(const char* function);
bool is_tracing();

/// Whether the tensor's own class is waiting to see calls on it.
bool overrides_torch_function(py::handle tensor);
/// Whether a mode, or the tensor's own class, is waiting to see calls on `tensor`.
bool has_torch_function(py::handle tensor);
/// Offers a call to the active modes, and then to the class of `tensor`, which may be null.
py::object call_torch_function(py::handle function, const char* name, py::handle tensor,
                               const py::tuple& args, const py::dict& kwargs);

/// Runs the body of a function that CPython calls directly. C++ warnings and exceptions become
/// Python's, as in torch's own functions. Returns a new reference, or null with an error set.
PyObject* enter_from_cpython(c10::function_ref<py::object()> body);

/// As enter_from_cpython(), for the body of a function bound with pybind11.
inline py::object enter_from_pybind(c10::function_ref<py::object()> body) {
  return steal_or_throw(enter_from_cpython(body));
}

}  // namespace tde
