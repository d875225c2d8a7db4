// The five constructors as METH_FASTCALL functions: their arguments, and torch-function modes.
#include <array>

#include "python/bindings.h"
#include "python/rerouting.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

enum Keyword : uint8_t {
  kDtype,
  kDevice,
  kCopy,
  kRequiresGrad,
  kPinMemory,
  kData,
  kObj,
  kExtTensor
};
constexpr std::array kKeywords{"dtype",      "device", "copy", "requires_grad",
                               "pin_memory", "data",   "obj",  "ext_tensor"};

/// By Constructor, one bit for each Keyword it takes.
constexpr std::array<unsigned, 5> kSignatures{
    1U << kData | 1U << kDtype | 1U << kDevice | 1U << kRequiresGrad | 1U << kPinMemory,
    1U << kData | 1U << kDtype | 1U << kDevice,
    1U << kObj | 1U << kDtype | 1U << kDevice | 1U << kCopy | 1U << kRequiresGrad,
    1U << kExtTensor | 1U << kDevice | 1U << kCopy,
    0,
};

std::array<PyObject*, kKeywords.size()> interned;
std::array<PyObject*, kSignatures.size()> our_functions;

size_t keyword_of(PyObject* name) {
  auto* found = std::ranges::find(interned, name);
  if (found == interned.end()) {
    found = std::ranges::find_if(
        interned, [name](PyObject* each) { return PyUnicode_Compare(each, name) == 0; });
  }
  return found - interned.begin();
}

bool parse_flag(PyObject* value, bool may_be_none, std::optional<bool>& flag) {
  if (PyBool_Check(value)) {
    flag = value == Py_True;
  }
  return flag.has_value() || (may_be_none && value == Py_None);
}

/// Returns what is wrong with the arguments, or nothing.
std::optional<std::string> parse(Constructor constructor, PyObject* const* args, Py_ssize_t count,
                                 PyObject* names, PyObject*& data, Arguments& arguments) {
  if (count > 1) {
    return c10::str("takes 1 positional argument but ", count, " were given");
  }
  data = count == 1 ? args[0] : nullptr;
  for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
    const size_t keyword = keyword_of(PyTuple_GET_ITEM(names, i));
    if (((kSignatures.at(static_cast<size_t>(constructor)) >> keyword) & 1U) == 0) {
      return "got an unexpected keyword argument " +
             std::string(py::repr(PyTuple_GET_ITEM(names, i)));
    }
    PyObject* value = args[count + i];
    std::optional<bool> pinned;
    bool valid = false;
    switch (keyword) {
      case kDtype:
        valid = value == Py_None || (arguments.dtype = unpack_dtype(value)).has_value();
        break;
      case kDevice:
        valid = value == Py_None || (arguments.device = unpack_device(value)).has_value();
        break;
      case kCopy:
        valid = parse_flag(value, true, arguments.copy);
        if (!valid && constructor == Constructor::FromDLPack) {  // torch's takes any truth value.
          arguments.copy = py::bool_(hold(value));
          valid = true;
        }
        break;
      case kRequiresGrad:
        valid = parse_flag(value, constructor == Constructor::AsArray, arguments.requires_grad);
        break;
      case kPinMemory:
        valid = parse_flag(value, false, pinned);
        arguments.pin_memory = pinned == true;
        break;
      default:
        valid = std::exchange(data, value) == nullptr;
    }
    if (!valid) {
      return c10::str("cannot take this ", type_name(value), " as '", kKeywords.at(keyword), "'");
    }
  }
  return data == nullptr ? std::optional<std::string>("is missing its data argument")
                         : std::nullopt;
}

/// If every active mode only sets a default device, applies the innermost and returns true.
bool apply_default_device(Arguments& arguments) {
  using Modes = at::impl::PythonTorchFunctionTLS;
  static Imported device_context("torch.utils._device", "DeviceContext");
  static PyObject* const device = intern("device");
  py::handle mode;
  for (int64_t i = 0; i < Modes::stack_len(); ++i) {
    const auto& entry = Modes::get_stack_at(i);
    mode = entry->ptr(&entry->pyinterpreter());
    if (!py::type::handle_of(mode).is(device_context.get())) {
      return false;
    }
  }
  if (!arguments.device) {
    arguments.device = unpack_device(mode.attr(device));
  }
  return true;
}

/// Modes recognise torch's own function, and end by calling it. So that is what they are shown,
/// and while they run it leads back here.
py::object call_through_modes(Constructor constructor, Route route, const py::tuple& args,
                              const py::dict& keywords) {
  if (rerouting_obstacle() != nullptr) {
    return call_torch_function(our_functions.at(static_cast<size_t>(constructor)),
                               name_of(constructor), {}, args, keywords);
  }
  const RerouteHere reroute(route);
  return call_torch_function(torch_builtin(constructor), name_of(constructor), {}, args, keywords);
}

PyObject* call(Constructor constructor, Route route, PyObject* const* args, Py_ssize_t count,
               PyObject* names) {
  return enter_from_cpython([&] {
    const bool sees_modes = constructor <= Constructor::AsArray;
    PyObject* data = nullptr;
    Arguments arguments;
    arguments.shares_read_only = route == Route::Share;
    if (const auto problem = parse(constructor, args, count, names, data, arguments)) {
      if (!sees_modes) {
        fail(PyExc_TypeError, name_of(constructor), "() ", *problem);
      }
      // torch words the error, or knows a keyword that only some versions have (`names`).
      const auto [positional, keywords] = unpack_call(args, count, names);
      return call_builtin(torch_builtin(constructor), positional, keywords);
    }
    if (sees_modes && at::impl::torch_function_mode_enabled() &&
        !compat::take_skip_torch_function() && !apply_default_device(arguments)) {
      const auto [positional, keywords] = unpack_call(args, count, names);
      return call_through_modes(constructor, route, positional, keywords);
    }
    return construct(constructor, data, arguments);
  });
}

template <Constructor Which, Route Way = Route::Protect>
PyMethodDef method(const char* doc, const char* name = name_of(Which)) {
  PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*) =
      [](PyObject* /*module*/, PyObject* const* args, Py_ssize_t count, PyObject* names) {
        return call(Which, Way, args, count, names);
      };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
          METH_FASTCALL | METH_KEYWORDS, doc};
}

}  // namespace

void bind_constructors(py::module_& module) {
  static std::array<PyMethodDef, kSignatures.size() + 2> methods{
      method<Constructor::Tensor>(
          "tensor(data, *, dtype=None, device=None, requires_grad=False, pin_memory=False)\n--\n\n"
          "Copy any array, number or nested sequence into a new tensor with no autograd "
          "history.\n\n"
          "A drop-in for torch.tensor. Arrays are copied in bulk, at any depth."),
      method<Constructor::AsTensor>(
          "as_tensor(data, *, dtype=None, device=None)\n--\n\n"
          "Make a tensor that shares an array's memory if it can, and else a copy.\n\n"
          "A drop-in for torch.as_tensor. A read-only array is copied on the first write."),
      method<Constructor::AsArray>(
          "asarray(obj, *, dtype=None, device=None, copy=None, requires_grad=None)\n--\n\n"
          "Read any array by its own dtype and shape, or raw bytes as `dtype`.\n\n"
          "A drop-in for torch.asarray. copy=None shares if it can, copy=True always copies, and\n"
          "copy=False shares or raises ValueError."),
      method<Constructor::FromDLPack>(
          "from_dlpack(ext_tensor, *, device=None, copy=None)\n--\n\n"
          "Make a tensor from a DLPack producer or capsule, sharing its memory if it can.\n\n"
          "A drop-in for torch.from_dlpack. A malformed descriptor raises BufferError or "
          "ValueError."),
      method<Constructor::FromNumPy>(
          "from_numpy(ndarray, /)\n--\n\n"
          "Make a tensor that shares an ndarray's memory, or raise if none can.\n\n"
          "A drop-in for torch.from_numpy that also takes the floating types of ml_dtypes."),
      method<Constructor::FromDLPack, Route::Share>(
          "What torch.from_dlpack runs under install(read_only='share').", "_from_dlpack_sharing"),
      PyMethodDef{}};
  std::ranges::transform(kKeywords, interned.begin(), intern);
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) {
    throw py::error_already_set();
  }
  for (size_t i = 0; i < our_functions.size(); ++i) {
    our_functions.at(i) = py::object(module.attr(methods.at(i).ml_name)).release().ptr();
  }
  set_replacement(call);
}

}  // namespace tde
