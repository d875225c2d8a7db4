// Tensor.is_<name> and Tensor.<name>() for device types that torch has none for.
#include <deque>

#include "python/bindings.h"
#include "python/rerouting.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

/// CPython keeps pointers into this for the life of the process.
struct DeviceType {
  std::string name;
  std::string property_name;
  PyGetSetDef getset{};
  PyMethodDef method{};
  py::handle property;
  py::handle function;
};

bool has_type(c10::Device device, const std::string& name) {
  return c10::DeviceTypeName(device.type(), /*lower_case=*/true) == name;
}

/// Asks the tensor's Python class, which may override `device`.
bool claims_type(py::handle tensor, const std::string& name) {
  const py::object device = tensor.attr("device");
  return py::getattr(device, "type", device).equal(py::str(name));
}

PyObject* get_property(PyObject* self, void* closure) {
  const auto& type = *static_cast<DeviceType*>(closure);
  if (Py_TYPE(self) == tensor_class() && !at::impl::torch_function_mode_enabled()) {
    const c10::TensorImpl& tensor = *unpack_tensor(self).unsafeGetTensorImpl();
    if (tensor.is_cpu() || tensor.is_cuda()) {
      Py_RETURN_FALSE;
    }
  }
  return enter_from_cpython([&]() -> py::object {
    if (has_torch_function(self)) {
      return call_torch_function(type.property.attr("__get__"), "__get__", self,
                                 py::make_tuple(py::handle(self)), {});
    }
    return py::bool_(is_exact_tensor(self) ? has_type(unpack_tensor(self).device(), type.name)
                                           : claims_type(self, type.name));
  });
}

/// The device that `.name(device)` means. A name that torch.device rejects stays a string.
py::object resolve_device(const std::string& name, py::handle device) {
  static Imported device_class("torch", "device");
  const bool is_index = PyIndex_Check(device.ptr()) != 0;
  py::str text = device.is_none() ? py::str(name)
                 : is_index       ? py::str("{}:{}").format(name, device)
                                  : py::str(device);
  if (!(std::string(text) + ":").starts_with(name + ":")) {
    fail(PyExc_RuntimeError, "expected a ", name, " device, but found ", std::string(text));
  }
  try {
    return device_class.get()(text);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_RuntimeError)) {
      throw;
    }
    return text;
  }
}

/// Tensor.<name>(device=None, non_blocking=False, **kwargs), by way of the tensor's own `to`.
py::object move_to(const std::string& name, const py::tuple& args, const py::dict& given) {
  if (args.size() > 3) {
    fail(PyExc_TypeError, name, "() takes at most 2 positional arguments");
  }
  const py::dict keywords = given.attr("copy")();
  if ((args.size() > 1 && keywords.contains("device")) ||
      (args.size() > 2 && keywords.contains("non_blocking"))) {
    fail(PyExc_TypeError, name, "() got multiple values for an argument");
  }
  const py::object device =
      args.size() > 1 ? py::object(args[1]) : keywords.attr("pop")("device", py::none());
  if (args.size() > 2) {
    keywords["non_blocking"] = args[2];
  }
  return args[0].attr("to")(resolve_device(name, device), **keywords);
}

PyObject* call_mover(PyObject* capsule, PyObject* const* args, Py_ssize_t count, PyObject* names) {
  return enter_from_cpython([&] {
    const auto& type = *static_cast<DeviceType*>(PyCapsule_GetPointer(capsule, nullptr));
    if (count == 0 || !is_tensor(args[0])) {
      fail(PyExc_TypeError, "Tensor.", type.name, "() needs a tensor");
    }
    const auto [positional, keywords] = unpack_call(args, count, names);
    if (has_torch_function(args[0])) {
      return call_torch_function(type.function, type.name.c_str(), args[0], positional, keywords);
    }
    return move_to(type.name, positional, keywords);
  });
}

/// The property and the method, ready to be set on torch.Tensor.
py::tuple make_device_type(const std::string& name) {
  static auto& types = *new std::deque<DeviceType>();
  DeviceType& type = types.emplace_back();
  type.name = name;
  type.property_name = "is_" + name;
  type.getset = {type.property_name.c_str(), get_property, nullptr,
                 "Whether the tensor is on this type of device.", &type};
  type.method = {
      type.name.c_str(), reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_mover)),
      METH_FASTCALL | METH_KEYWORDS,
      "Move the tensor to this type of device. Takes device=None, non_blocking=False and\n"
      "any other keyword of Tensor.to."};
  type.property = steal_or_throw(PyDescr_NewGetSet(tensor_class(), &type.getset)).release();
  type.function = steal_or_throw(PyCFunction_New(&type.method, py::capsule(&type).ptr())).release();
  return py::make_tuple(type.property, steal_or_throw(PyInstanceMethod_New(type.function.ptr())));
}

py::list built_in_types() {
  py::list names;
  for (int number = 0; number < c10::COMPILE_TIME_MAX_DEVICE_TYPES; ++number) {
    if (const auto type = static_cast<c10::DeviceType>(number); type != c10::kPrivateUse1) {
      names.append(c10::DeviceTypeName(type, /*lower_case=*/true));
    }
  }
  return names;
}

}  // namespace

bool is_device_type(py::handle tensor, const std::string& name) {
  if (!is_tensor(tensor)) {
    fail(PyExc_TypeError, "expected a tensor, but found ", type_name(tensor));
  }
  if (is_exact_tensor(tensor) && !at::impl::torch_function_mode_enabled()) {
    return has_type(unpack_tensor(tensor).device(), name);
  }
  return upcall::types_with_property.get().contains(name)
             ? py::bool_(tensor.attr(("is_" + name).c_str())).cast<bool>()
             : claims_type(tensor, name);
}

void bind_device_types(py::module_& module) {
  module.def("_make_device_type", make_device_type, py::arg("name"));
  module.def("_built_in_device_types", built_in_types);
  module.def("_move_to", move_to, py::arg("name"), py::arg("args"), py::arg("kwargs"));
  module.def(
      "is_device_type", is_device_type, py::arg("tensor"), py::arg("name"),
      "is_device_type(tensor, name)\n--\n\n"
      "Whether the tensor is on a device of type `name`: the generic form of is_cuda, is_cpu\n"
      "and every registered is_<name>, with a subclass's overrides honoured.");
}

}  // namespace tde
