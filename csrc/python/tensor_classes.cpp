#include "python/tensor_classes.h"

#include <c10/core/DefaultDtype.h>
#include <c10/core/DeviceGuard.h>
#include <c10/util/ScopeExit.h>

#include <array>
#include <vector>

#include "assemble/drop_in/constructors.h"
#include "python/route.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/classify.h"

namespace tde {
namespace {

/// FloatTensor or one of its kin. These are not subclasses of Tensor, and cannot be subclassed.
struct TypedClass {
  PyTypeObject* type;
  newfunc stock_new;
  ScalarType dtype;
  c10::DeviceType device;
};

constinit Imported tensor_base("torch._C", "TensorBase");
constinit Imported tensor_base_new("torch._C", "TensorBase.__new__");
constinit Imported new_tensor_method("torch._C", "TensorBase.new_tensor");

// These are filled in once, before any pointer is swapped.
std::vector<TypedClass> typed_classes;
newfunc stock_tensor_new = nullptr;
PyCFunction stock_new_tensor = nullptr;

PyTypeObject* as_type(py::handle type) {
  return reinterpret_cast<PyTypeObject*>(type.ptr());
}

PyMethodDef& new_tensor_definition() {
  return *reinterpret_cast<PyMethodDescrObject*>(new_tensor_method.get().ptr())->d_method;
}

/// A call that passes data, as opposed to sizes, a storage or a tensor.
struct DataCall {
  py::handle data;
  Traits traits;
  Arguments arguments;
};

/// No value for a call that is left to torch, which also words the error for bad arguments. Only
/// new_tensor takes `dtype` and `requires_grad`.
std::optional<DataCall> parse_data_call(PyObject* args, PyObject* keywords, bool is_new_tensor) {
  // torch's tracer names the constructor in its warning.
  if (current_route() == Route::Stock || PyTuple_GET_SIZE(args) > 1 || is_tracing()) {
    return std::nullopt;
  }
  DataCall call;
  call.data = PyTuple_GET_SIZE(args) == 1 ? PyTuple_GET_ITEM(args, 0) : nullptr;
  PyObject* name = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t at = 0; keywords != nullptr && PyDict_Next(keywords, &at, &name, &value) != 0;) {
    const auto is = [name](const char* keyword) {
      return PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, keyword) == 0;
    };
    bool valid = false;
    if (is("device")) {
      valid = value == Py_None || (call.arguments.device = unpack_device(value)).has_value();
    } else if (is_new_tensor && is("dtype")) {
      valid = value == Py_None || (call.arguments.dtype = unpack_dtype(value)).has_value();
    } else if (is_new_tensor && is("requires_grad")) {
      valid = PyBool_Check(value);
      call.arguments.requires_grad = value == Py_True;
    } else if (is("data")) {
      valid = !std::exchange(call.data, value);
    }
    if (!valid) {
      return std::nullopt;
    }
  }
  if (!call.data) {
    return std::nullopt;
  }
  call.traits = classify_outermost(call.data);
  const Kind kind = call.traits.kind;
  if (kind == Kind::Tensor || kind == Kind::Storage || kind == Kind::Symbolic ||
      kind == Kind::String || kind == Kind::Bytes) {
    return std::nullopt;
  }
  call.arguments.shares_read_only = current_route() == Route::Share;
  return call;
}

/// Whether torch reads a class's only argument as sizes. A 0-d integer array is one.
bool means_sizes(py::handle argument) {
  static Imported size_class("torch", "Size");
  if (PyIndex_Check(argument.ptr()) == 0) {
    return py::type::handle_of(argument).is(size_class.get());
  }
  if (py::reinterpret_steal<py::object>(PyNumber_Index(argument.ptr()))) {
    return true;
  }
  if (const py::error_already_set error; !is_recoverable(error)) {
    throw py::error_already_set(error);
  }
  return false;
}

/// Whether a class takes this argument as data. A number is a size or an error.
bool is_class_data(const DataCall& call) {
  const Kind kind = call.traits.kind;
  if (kind == Kind::ListOrTuple || kind == Kind::Range) {
    return true;
  }
  if ((kind != Kind::NdArray && kind != Kind::Other) || means_sizes(call.data)) {
    return false;
  }
  return call.traits.is_sequence || call.traits.offers != 0 ||
         PyObject_CheckBuffer(call.data.ptr()) != 0 ||
         std::ranges::any_of(std::array{Offer::DLPack, Offer::CudaArrayInterface,
                                        Offer::ArrayInterface, Offer::ArrayMethod},
                             [&](Offer offer) { return offers(call.data, call.traits, offer); });
}

/// Whether torch leaves this sequence on its own device, whatever the device of the class.
bool keeps_its_device(const DataCall& call) {
  return call.traits.kind == Kind::Other && call.traits.is_sequence &&
         (offers(call.data, call.traits, Offer::DLPack) ||
          offers(call.data, call.traits, Offer::CudaArrayInterface));
}

/// Parses a call to a class whose tensors have this dtype and device.
std::optional<DataCall> parse_class_call(ScalarType dtype, c10::DeviceType device, PyObject* args,
                                         PyObject* keywords) {
  std::optional<DataCall> call = parse_data_call(args, keywords, /*is_new_tensor=*/false);
  if (!call || !is_class_data(*call) ||
      (call->arguments.device && call->arguments.device->type() != device)) {
    return std::nullopt;
  }
  call->arguments.dtype = dtype;
  if (!call->arguments.device && !keeps_its_device(*call)) {
    call->arguments.device = device;
  }
  return call;
}

/// Reports a call of `function(first, *args, **keywords)`, which leads back to the caller.
py::object observe_method(const char* name, py::handle function, py::handle first, PyObject* args,
                          PyObject* keywords) {
  const py::object all = py::make_tuple(first) + hold(args);
  return steal_or_throw(call_observed(name, function, function, all, keywords));
}

PyObject* rerouted_tensor_new(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return enter_from_cpython([&] {
    static Imported make_subclass("torch._C", "TensorBase._make_subclass");
    const py::handle class_object = reinterpret_cast<PyObject*>(type);
    // A mode may return a tensor of a class of its own, which only torch can square with `type`.
    const bool servable =
        type == tensor_class() || (is_plain_eager() && PyType_IsSubtype(type, tensor_class()) != 0);
    const std::optional<DataCall> call =
        servable ? parse_class_call(c10::get_default_dtype_as_scalartype(),
                                    default_tensor_device().type(), args, keywords)
                 : std::nullopt;
    if (!call) {
      return steal_or_throw(stock_tensor_new(type, args, keywords));
    }
    if (is_observed()) {
      return observe_method(type->tp_name, tensor_base_new.get(), class_object, args, keywords);
    }
    py::object tensor = construct(Constructor::AsTensor, call->data, call->arguments);
    return type == tensor_class() ? tensor : make_subclass.get()(class_object, tensor);
  });
}

PyObject* rerouted_typed_new(PyTypeObject* type, PyObject* args, PyObject* keywords) {
  return enter_from_cpython([&] {
    const TypedClass& typed = *std::ranges::find(typed_classes, type, &TypedClass::type);
    const py::handle class_object = reinterpret_cast<PyObject*>(type);
    const bool on_host = typed.device == c10::kCPU;
    const std::optional<DataCall> call =
        on_host || is_plain_eager() ? parse_class_call(typed.dtype, typed.device, args, keywords)
                                    : std::nullopt;
    if (!call) {
      return steal_or_throw(typed.stock_new(type, args, keywords));
    }
    if (is_observed()) {
      return observe_method(type->tp_name, py::object(class_object.attr("__new__")), class_object,
                            args, keywords);
    }
    if (!on_host) {
      // Making an empty tensor gives torch's deprecation warning, or its error for a missing GPU.
      steal_or_throw(typed.stock_new(type, py::tuple().ptr(), nullptr));
    }
    return construct(Constructor::AsTensor, call->data, call->arguments);
  });
}

PyObject* call_stock_new_tensor(PyObject* self, PyObject* args, PyObject* keywords) {
  return reinterpret_cast<PyCFunctionWithKeywords>(reinterpret_cast<void (*)()>(stock_new_tensor))(
      self, args, keywords);
}

PyObject* rerouted_new_tensor(PyObject* self, PyObject* args, PyObject* keywords) {
  return enter_from_cpython([&] {
    std::optional<DataCall> call = parse_data_call(args, keywords, /*is_new_tensor=*/true);
    if (call && is_observed()) {
      return observe_method("Tensor.new_tensor", new_tensor_method.get(), self, args, keywords);
    }
    // torch offers the call to the modes and the subclass, which end by calling the method again.
    if (!call || has_torch_function(self)) {
      return steal_or_throw(call_stock_new_tensor(self, args, keywords));
    }
    const at::Tensor& like = unpack_tensor(self);
    const c10::OptionalDeviceGuard on_its_device(like.device());
    call->arguments.dtype = call->arguments.dtype.value_or(like.scalar_type());
    if (!call->arguments.device) {
      call->arguments.device =
          c10::dispatchKeyToDeviceType(c10::legacyExtractDispatchKey(like.key_set()));
    }
    return construct(Constructor::Tensor, call->data, call->arguments);
  });
}

void find_stock_constructors() {
  static Imported all_typed("torch", "_tensor_classes");
  std::vector<TypedClass> found;
  for (const py::handle type : all_typed.get()) {
    const std::optional<ScalarType> dtype = unpack_dtype(py::object(type.attr("dtype")));
    if (dtype && !type.attr("is_sparse").cast<bool>()) {
      found.push_back({as_type(type), as_type(type)->tp_new, *dtype,
                       type.attr("is_cuda").cast<bool>() ? c10::kCUDA : c10::kCPU});
    }
  }
  typed_classes = std::move(found);
  stock_new_tensor = new_tensor_definition().ml_meth;
  stock_tensor_new = as_type(tensor_base.get())->tp_new;
}

/// A class copies tp_new from its base when it is defined, and `__new__` refuses a subclass whose
/// copy differs from the base's. So the whole tree changes at once.
void swap_tensor_new(newfunc from, newfunc to) {
  const py::object subclasses =
      py::handle(reinterpret_cast<PyObject*>(&PyType_Type)).attr("__subclasses__");
  std::vector<py::object> tree{hold(tensor_base.get())};
  // A collection could run finalizers, and so let another thread define a class that we miss.
  const auto resume = c10::make_scope_exit([was_enabled = PyGC_Disable()] {
    if (was_enabled != 0) {
      PyGC_Enable();
    }
  });
  for (size_t i = 0; i < tree.size(); ++i) {
    for (const py::handle subclass : subclasses(tree[i])) {
      tree.push_back(hold(subclass));
    }
  }
  for (const py::object& type : tree) {
    if (as_type(type)->tp_new == from) {
      as_type(type)->tp_new = to;
    }
  }
}

}  // namespace

const char* tensor_classes_obstacle() {
  if (!Py_IS_TYPE(new_tensor_method.get().ptr(), &PyMethodDescr_Type) ||
      new_tensor_definition().ml_flags != (METH_VARARGS | METH_KEYWORDS)) {
    return "new_tensor is not the expected method";
  }
  return nullptr;
}

void reroute_tensor_classes(bool rerouted) {
  if (stock_tensor_new == nullptr) {
    find_stock_constructors();
  }
  if (rerouted) {
    swap_tensor_new(stock_tensor_new, rerouted_tensor_new);
  } else {
    swap_tensor_new(rerouted_tensor_new, stock_tensor_new);
  }
  for (const TypedClass& typed : typed_classes) {
    typed.type->tp_new = rerouted ? rerouted_typed_new : typed.stock_new;
  }
  new_tensor_definition().ml_meth =
      rerouted ? reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(rerouted_new_tensor))
               : stock_new_tensor;
}

}  // namespace tde
