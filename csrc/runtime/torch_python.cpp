#include "runtime/torch_python.h"

#include <torch/csrc/Device.h>
#include <torch/csrc/Dtype.h>
#include <torch/csrc/DynamicTypes.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Generator.h>
#include <torch/csrc/autograd/python_variable.h>
#include <torch/csrc/jit/frontend/tracer.h>
#include <torch/csrc/tensor/python_tensor.h>
#include <torch/csrc/utils/device_lazy_init.h>
#include <torch/csrc/utils/python_arg_parser.h>

#include "copy/computed.h"
#include "runtime/deferred_release.h"
#include "runtime/native_stack.h"

namespace tde {

PyTypeObject* tensor_class() {
  return reinterpret_cast<PyTypeObject*>(THPVariableClass);
}

bool is_exact_tensor(py::handle object) {
  static Imported parameter("torch.nn", "Parameter");
  const py::handle type = py::type::handle_of(object);
  return type.ptr() == THPVariableClass || type.is(parameter.get());
}

const at::Tensor& unpack_tensor(py::handle object) {
  return THPVariable_Unpack(object.ptr());
}

py::object wrap_tensor(at::Tensor tensor) {
  return steal_or_throw(THPVariable_Wrap(std::move(tensor)));
}

c10::Storage unpack_storage(py::handle object) {
  return torch::createStorage(object.ptr());
}

at::Generator unpack_generator(py::handle object) {
  TORCH_CHECK_TYPE(THPGenerator_Check(object.ptr()) == 1, "expected a torch.Generator");
  return reinterpret_cast<THPGenerator*>(object.ptr())->cdata;
}

std::optional<c10::ScalarType> unpack_dtype(py::handle object) {
  if (THPDtype_Check(object.ptr())) {
    return reinterpret_cast<THPDtype*>(object.ptr())->scalar_type;
  }
  if (THPPythonScalarType_Check(object.ptr())) {
    return torch::toScalarType(object.ptr());
  }
  return std::nullopt;
}

py::object wrap_dtype(c10::ScalarType type) {
  return hold(reinterpret_cast<PyObject*>(torch::getTHPDtype(type)));
}

std::string dtype_name(c10::ScalarType type) {
  return py::str(wrap_dtype(type));
}

std::optional<c10::Device> unpack_device(py::handle object) {
  static Imported device_class("torch", "device");
  if (THPDevice_Check(object.ptr())) {
    return reinterpret_cast<THPDevice*>(object.ptr())->device;
  }
  if (PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr())) {
    return c10::Device(object.cast<std::string>());
  }
  if (PyIndex_Check(object.ptr()) != 0 && !PyBool_Check(object.ptr())) {
    return unpack_device(device_class.get()(object));
  }
  return std::nullopt;
}

py::object wrap_device(c10::Device device) {
  return steal_or_throw(THPDevice_New(device));
}

c10::Device default_tensor_device() {
  return torch::tensors::get_default_device();
}

void initialize_device(c10::Device device) {
  torch::utils::maybe_initialize_device(device);
}

void warn_if_tracing(const char* function) {
  torch::jit::tracer::warn(function, torch::jit::tracer::WARN_CONSTRUCTOR);
}

bool is_tracing() {
  return torch::jit::tracer::isTracing();
}

bool overrides_torch_function(py::handle tensor) {
  static PyObject* const name = intern("__torch_function__");
  static Imported disabled("torch._C", "_disabled_torch_function_impl");
  return !is_exact_tensor(tensor) &&
         at::impl::PythonTorchFunctionTLS::get_disabled_state() == at::impl::ENABLED &&
         !disabled.get().is(py::object(tensor.attr(name)));
}

bool has_torch_function(py::handle tensor) {
  return !compat::take_skip_torch_function() &&
         (at::impl::torch_function_mode_enabled() || overrides_torch_function(tensor));
}

py::object call_torch_function(py::handle function, const char* name, py::handle tensor,
                               const py::tuple& args, const py::dict& kwargs) {
  std::vector<PyObject*> overloaded;
  if (tensor && overrides_torch_function(tensor)) {
    overloaded.push_back(tensor.ptr());
  }
  return steal_or_throw(torch::handle_torch_function_no_python_arg_parser(
      overloaded, args.ptr(), kwargs.ptr(), name, function.ptr(),
      tensor ? "torch.Tensor" : "torch"));
}

PyObject* enter_from_cpython(c10::function_ref<py::object()> body) {
  // Held out here because the warning handler's destructor throws when warnings are errors.
  py::object result;
  HANDLE_TH_ERRORS
  try {
    require_stack();
    release_sources_read();
    result = body();
  } catch (const copy::OutOfScratch& error) {
    fail(PyExc_MemoryError, "not enough memory to compute ", error.sample);
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
    throw py::error_already_set();
  } catch (const py::builtin_exception& error) {
    error.set_error();
    throw py::error_already_set();
  }
  END_HANDLE_TH_ERRORS
  return result.release().ptr();
}

}  // namespace tde
