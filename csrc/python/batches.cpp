// The batch calls as Python functions: their arguments, and torch-function modes.
#include <array>

#include "assemble/destination.h"
#include "assemble/stack.h"
#include "core/reuse.h"
#include "python/bindings.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

PyObject* stack_function = nullptr;

/// Converts an argument that may be None with `unpack`, which gives no value for a wrong type.
template <class Unpack>
auto unpack_optional(py::handle value, const char* name, Unpack unpack) -> decltype(unpack(value)) {
  if (value.is_none()) {
    return std::nullopt;
  }
  auto result = unpack(value);
  if (!result) {
    fail(PyExc_TypeError, "expected ", name, " to be a torch.", name, ", but found ",
         type_name(value));
  }
  return result;
}

c10::Device device_of_destination(py::handle out) {
  return is_tensor(out) ? unpack_tensor(out).device() : device_of(read_destination(out, "out"));
}

PyObject* call_stack(PyObject* /*module*/, PyObject* args, PyObject* keywords) {
  static std::array<const char*, 11> names{"arrays",     "dtype",        "permute", "scale",
                                           "mean",       "std",          "out",     "device",
                                           "pin_memory", "non_blocking", nullptr};
  PyObject* arrays = nullptr;
  PyObject* dtype = Py_None;
  PyObject* permute = Py_None;
  PyObject* scale = Py_None;
  PyObject* mean = Py_None;
  PyObject* deviation = Py_None;
  PyObject* out = Py_None;
  PyObject* device = Py_None;
  int pin_memory = 0;
  int non_blocking = 0;
  if (PyArg_ParseTupleAndKeywords(
          args, keywords, "O|$OOOOOOOpp:stack", const_cast<char**>(names.data()), &arrays, &dtype,
          &permute, &scale, &mean, &deviation, &out, &device, &pin_memory, &non_blocking) == 0) {
    return nullptr;
  }
  return enter_from_cpython([&] {
    if (at::impl::torch_function_mode_enabled() && !compat::take_skip_torch_function()) {
      py::dict shown = keywords == nullptr ? py::dict() : py::dict(hold(keywords).attr("copy")());
      if (out != Py_None &&
          device == Py_None) {  // Or a default device would take the place of out's.
        shown["device"] = wrap_device(device_of_destination(out));
      }
      return call_torch_function(stack_function, "stack", {}, hold(args), shown);
    }
    return stack(arrays, {unpack_optional(dtype, "dtype", unpack_dtype),
                          {permute, scale, mean, deviation},
                          out,
                          unpack_optional(device, "device", unpack_device),
                          pin_memory != 0,
                          non_blocking != 0});
  });
}

}  // namespace

void bind_batches(py::module_& module) {
  static std::array<PyMethodDef, 2> methods{
      {{"stack", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_stack)),
        METH_VARARGS | METH_KEYWORDS,
        "stack(arrays, *, dtype=None, permute=None, scale=None, mean=None, std=None, out=None, "
        "device=None, pin_memory=False, non_blocking=False)\n--\n\n"
        "Make one contiguous batch of samples of any kind, in one pass.\n\n"
        "`arrays` is a sequence of samples, or an array whose first axis is the batch. Each value\n"
        "becomes (x * scale - mean) / std, rounded once to `dtype`. `mean` and `std` broadcast "
        "against\n"
        "a sample as it is given, and `permute` then reorders its axes: (2, 0, 1) turns HWC into "
        "CHW.\n"
        "`out` is any destination that copy_into takes. It is returned, or on an error left "
        "untouched."},
       {}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) {
    throw py::error_already_set();
  }
  stack_function = py::object(module.attr("stack")).release().ptr();
  module.def(
      "set_cache_limit",
      [](int64_t limit) {
        if (limit < 0) {
          fail(PyExc_ValueError, "expected a limit of 0 bytes or more, but found ", limit);
        }
        return set_reuse_limit(limit);
      },
      py::arg("limit"),
      "set_cache_limit(limit)\n--\n\n"
      "Set how many bytes of freed batches are kept for reuse, and return the limit before.\n\n"
      "Whatever the cache holds beyond `limit` is freed at once, and 0 turns it off.");
}

}  // namespace tde
