// The batch calls as Python functions: their arguments, and torch-function modes.
#include <array>

#include "assemble/batch/pad.h"
#include "assemble/batch/stack.h"
#include "assemble/outbound/destination.h"
#include "assemble/tree/as_tensors.h"
#include "assemble/tree/collator.h"
#include "core/memory/batch_cache.h"
#include "python/bindings.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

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

/// The three arguments that end every batch call.
struct PlaceArguments {
  PyObject* device = Py_None;
  int pin_memory = 0;
  int non_blocking = 0;

  [[nodiscard]] PlaceOptions unpack() const {
    return {unpack_optional(device, "device", unpack_device), pin_memory != 0, non_blocking != 0};
  }
};

/// One call from Python.
struct BatchCall {
  const char* name;
  PyObject* module;
  PyObject* args;
  PyObject* keywords;
  PlaceArguments place{};

  /// Parses the arguments by `format`, which ends with those of `place`.
  template <class... Outputs>
  bool parse(const char* format, const char* const* names, Outputs*... outputs) {
    return PyArg_ParseTupleAndKeywords(args, keywords, format, const_cast<char**>(names),
                                       outputs..., &place.device, &place.pin_memory,
                                       &place.non_blocking) != 0;
  }

  /// Offers the call to the torch-function modes, if there are any, and else runs `body`. `out` is
  /// the caller's destination, or None.
  PyObject* run(c10::function_ref<py::object()> body, py::handle out = Py_None) const {
    return enter_from_cpython([&] {
      if (!at::impl::torch_function_mode_enabled() || compat::take_skip_torch_function()) {
        return body();
      }
      py::dict shown = keywords == nullptr ? py::dict() : py::dict(hold(keywords).attr("copy")());
      if (!out.is_none() && place.device == Py_None) {
        // Otherwise a default device would take the place of out's.
        shown["device"] = wrap_device(device_of_destination(out));
      }
      return call_torch_function(py::getattr(module, name), name, {}, hold(args), shown);
    });
  }
};

/// The keywords of a call, from those that come before the three of PlaceArguments.
template <class... Names>
constexpr std::array<const char*, sizeof...(Names) + 4> with_place(Names... names) {
  return {names..., "device", "pin_memory", "non_blocking", nullptr};
}

PyObject* call_stack(PyObject* module, PyObject* args, PyObject* keywords) {
  static constexpr auto kNames =
      with_place("arrays", "dtype", "permute", "scale", "mean", "std", "out");
  PyObject* arrays = nullptr;
  PyObject* dtype = Py_None;
  PyObject* permute = Py_None;
  PyObject* scale = Py_None;
  PyObject* mean = Py_None;
  PyObject* deviation = Py_None;
  PyObject* out = Py_None;
  BatchCall call{"stack", module, args, keywords};
  if (!call.parse("O|$OOOOOOOpp:stack", kNames.data(), &arrays, &dtype, &permute, &scale, &mean,
                  &deviation, &out)) {
    return nullptr;
  }
  const auto body = [&] {
    return stack(arrays, {unpack_optional(dtype, "dtype", unpack_dtype),
                          {permute, scale, mean, deviation},
                          out,
                          call.place.unpack()});
  };
  return call.run(body, out);
}

PyObject* call_pad(PyObject* module, PyObject* args, PyObject* keywords) {
  static constexpr auto kNames =
      with_place("rows", "dim", "value", "side", "length", "multiple_of", "truncate", "return_mask",
                 "nulls", "dtype", "permute", "scale", "mean", "std");
  const py::int_ zero(0);
  const py::int_ one(1);
  PyObject* rows = nullptr;
  PyObject* dim = zero.ptr();
  PyObject* value = zero.ptr();
  const char* side = "right";
  PyObject* length = Py_None;
  PyObject* multiple_of = one.ptr();
  int truncate = 0;
  int return_mask = 0;
  PyObject* nulls = Py_None;
  PyObject* dtype = Py_None;
  PyObject* permute = Py_None;
  PyObject* scale = Py_None;
  PyObject* mean = Py_None;
  PyObject* deviation = Py_None;
  BatchCall call{"pad", module, args, keywords};
  if (!call.parse("O|$OOsOOppOOOOOOOpp:pad", kNames.data(), &rows, &dim, &value, &side, &length,
                  &multiple_of, &truncate, &return_mask, &nulls, &dtype, &permute, &scale, &mean,
                  &deviation)) {
    return nullptr;
  }
  return call.run([&]() -> py::object {
    auto [batch, mask] = pad(rows, {dim,
                                    value,
                                    side,
                                    length,
                                    multiple_of,
                                    truncate != 0,
                                    return_mask != 0,
                                    nulls,
                                    unpack_optional(dtype, "dtype", unpack_dtype),
                                    {permute, scale, mean, deviation},
                                    call.place.unpack()});
    py::object result = wrap_tensor(std::move(batch));
    return mask.defined() ? py::object(py::make_tuple(result, wrap_tensor(std::move(mask))))
                          : result;
  });
}

PyObject* call_pack(PyObject* module, PyObject* args, PyObject* keywords) {
  static constexpr auto kNames = with_place("rows", "dtype", "nulls");
  static Imported packed("torch_dlpack_ext._packed", "Packed");
  PyObject* rows = nullptr;
  PyObject* dtype = Py_None;
  PyObject* nulls = Py_None;
  BatchCall call{"pack", module, args, keywords};
  if (!call.parse("O|$OOOpp:pack", kNames.data(), &rows, &dtype, &nulls)) {
    return nullptr;
  }
  return call.run([&] {
    auto [values, offsets] =
        pack(rows, unpack_optional(dtype, "dtype", unpack_dtype), nulls, call.place.unpack());
    return packed.get()(wrap_tensor(std::move(values)), wrap_tensor(std::move(offsets)));
  });
}

/// as_tensors() and the two ways of a Collator have the same arguments.
PyObject* call_on_tree(BatchCall call, const char* format,
                       c10::function_ref<py::object(py::handle, const TreeArguments&)> convert) {
  static constexpr auto kNames = with_place("data", "fields", "float_dtype", "nulls", "categories");
  PyObject* data = nullptr;
  PyObject* fields = Py_None;
  PyObject* float_dtype = Py_None;
  PyObject* nulls = Py_None;
  PyObject* categories = Py_None;
  if (!call.parse(format, kNames.data(), &data, &fields, &float_dtype, &nulls, &categories)) {
    return nullptr;
  }
  return call.run([&] {
    return convert(data, {fields, unpack_optional(float_dtype, "dtype", unpack_dtype), nulls,
                          categories, call.place.unpack()});
  });
}

PyObject* call_as_tensors(PyObject* module, PyObject* args, PyObject* keywords) {
  return call_on_tree({"as_tensors", module, args, keywords}, "O|O$OOOOpp:as_tensors", as_tensors);
}

template <bool IsForParent>
PyObject* call_collator(PyObject* module, PyObject* args, PyObject* keywords) {
  return call_on_tree(
      {IsForParent ? "_collate_for_parent" : "_collate_here", module, args, keywords},
      "O|O$OOOOpp:Collator", [](py::handle batch, const TreeArguments& arguments) {
        return collate_batch(batch, arguments, IsForParent);
      });
}

PyMethodDef batch_method(const char* name, PyCFunctionWithKeywords function, const char* manual) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
          METH_VARARGS | METH_KEYWORDS, manual};
}

constexpr const char* kStackManual =
    R"(stack(arrays, *, dtype=None, permute=None, scale=None, mean=None, std=None, out=None, device=None, pin_memory=False, non_blocking=False)
--

Make one contiguous batch of samples of any kind, in one pass.

`arrays` is a sequence of samples, or an array whose first axis is the batch. Each value
becomes (x * scale - mean) / std, rounded once to `dtype`. `mean` and `std` broadcast against
a sample as it is given, and `permute` then reorders its axes: (2, 0, 1) turns HWC into CHW.
`out` is any destination that copy_into takes. It is returned, or on an error left untouched.)";

constexpr const char* kPadManual =
    R"(pad(rows, *, dim=0, value=0, side='right', length=None, multiple_of=1, truncate=False, return_mask=False, nulls=None, dtype=None, permute=None, scale=None, mean=None, std=None, device=None, pin_memory=False, non_blocking=False)
--

Make one batch of samples that differ in length along `dim`, an axis or a tuple of them.

`rows` is a sequence of samples, or a list column of Arrow, polars or pandas. Each padded axis
gets `length`, or else the longest, rounded up to `multiple_of`, and is filled with `value` on
the given `side`. A longer row is an error unless `truncate`, which keeps its start. With
`return_mask`, the result is the batch and a bool mask that is True on real values. With
`nulls`, a null value becomes that number and a null row is empty. The rest is as in stack.)";

constexpr const char* kPackManual =
    R"(pack(rows, *, dtype=None, nulls=None, device=None, pin_memory=False, non_blocking=False)
--

Join rows of different lengths along their first axis, as Packed(values, offsets).

Row i is values[offsets[i]:offsets[i + 1]], as jagged nested tensors and EmbeddingBag want.
`rows` and `nulls` are as in pad. The values of one Arrow chunk are shared, not copied.)";

constexpr const char* kAsTensorsManual =
    R"(as_tensors(data, fields=None, *, float_dtype=None, nulls=None, categories=None, device=None, pin_memory=False, non_blocking=False)
--

Convert the arrays in nested containers, or the columns of a table, sharing where it can.

Mappings, tuples, dataclasses and lists of those keep their structure, and a table becomes a
dict. Strings and other objects pass through. `fields` maps a key, or a tuple of keys, to the
function that converts it, such as pad. `float_dtype` converts every other floating leaf.
`nulls` is the value for nulls, or a mapping from key to one. `categories` maps a key to its
list of values, and gives positions in that list.)";

}  // namespace

void bind_batches(py::module_& module) {
  static std::array<PyMethodDef, 7> methods{
      batch_method("stack", call_stack, kStackManual),
      batch_method("pad", call_pad, kPadManual),
      batch_method("pack", call_pack, kPackManual),
      batch_method("as_tensors", call_as_tensors, kAsTensorsManual),
      batch_method("_collate_here", call_collator<false>, nullptr),
      batch_method("_collate_for_parent", call_collator<true>, nullptr),
      PyMethodDef{}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) {
    throw py::error_already_set();
  }
  module.def(
      "set_cache_limit",
      [](int64_t limit) {
        if (limit < 0) {
          fail(PyExc_ValueError, "expected a limit of 0 bytes or more, but found ", limit);
        }
        return set_cache_limit(limit);
      },
      py::arg("limit"),
      "set_cache_limit(limit)\n--\n\n"
      "Set how many bytes of freed batches are kept for reuse, and return the limit before.\n\n"
      "Whatever the cache holds beyond `limit` is freed at once, and 0 turns it off.");
}

}  // namespace tde
