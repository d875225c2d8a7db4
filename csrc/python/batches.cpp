// The batch calls as Python functions: their manuals, and torch-function modes.
#include <array>

#include "assemble/batch/row_lengths.h"
#include "assemble/outbound/destination.h"
#include "assemble/tree/leaves.h"
#include "core/memory/batch_cache.h"
#include "python/batch_signatures.h"
#include "python/bindings.h"
#include "python/rerouting.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// Offers the call to the torch-function modes, if there are any, and else runs it.
PyObject* call_batch(const BatchSignature& signature, PyObject* module, PyObject* const* args,
                     Py_ssize_t count, PyObject* names) {
  return enter_from_cpython([&] {
    const BatchArguments given = signature.bind(args, count, names);
    if (!at::impl::torch_function_mode_enabled() || compat::take_skip_torch_function()) {
      return signature.run(given);
    }
    const auto [positional, keywords] = unpack_call(args, count, names);
    if (const py::handle out = given[Arg::Out]; !out.is_none() && given[Arg::Device].is_none()) {
      // Otherwise a default device would take the place of out's.
      keywords["device"] =
          wrap_device(is_tensor(out) ? unpack_tensor(out).device()
                                     : device_of(Destination::of_array(out, "out").view));
    }
    return call_torch_function(py::getattr(module, signature.name), signature.name, {}, positional,
                               keywords);
  });
}

template <const BatchSignature& Signature>
PyMethodDef batch_method(const char* manual = "") {
  static const std::string docstring = Signature.text() + manual;
  PyObject* (*function)(PyObject*, PyObject* const*, Py_ssize_t, PyObject*) =
      [](PyObject* module, PyObject* const* args, Py_ssize_t count, PyObject* names) {
        return call_batch(Signature, module, args, count, names);
      };
  return {Signature.name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(function)),
          METH_FASTCALL | METH_KEYWORDS, docstring.c_str()};
}

constexpr const char* kStackManual =
    R"(Make one contiguous batch of samples of any kind, in one pass.

`arrays` is a sequence of samples, or an array whose first axis is the batch. Each value
becomes (x * scale - mean) / std, rounded once to `dtype`. `mean` and `std` broadcast against
a sample as it is given, and `permute` then reorders its axes: (2, 0, 1) turns HWC into CHW.
`nulls` is the number for a missing value, or for each value of a missing sample. For a table it
may also be a mapping from columns to such numbers.
`out` is any destination that copy_into takes. It is returned, or on an error left untouched.)";

constexpr const char* kPadManual =
    R"(Make one batch of samples that differ in length along `dim`, an axis or a tuple of them.

`rows` is a sequence of samples, or a list column of Arrow, polars or pandas. Each padded axis
gets `length`, or else the longest, rounded up to `multiple_of`, and is filled with `value` on
the given `side`. A longer row is an error unless `truncate`, which keeps its start, or as
'left' its end. With `return_mask`, the result is the batch and a bool mask that is True on real
values. With `nulls`, a null value becomes that number and a null row is empty. The rest is as
in stack.)";

constexpr const char* kPackManual =
    R"(Join rows of different lengths along their first axis, as Packed(values, offsets).

Row i is values[offsets[i]:offsets[i + 1]], as jagged nested tensors and EmbeddingBag want.
`rows` and `nulls` are as in pad. The values of one Arrow chunk are shared, not copied.)";

constexpr const char* kAsTensorsManual =
    R"(Convert the arrays in nested containers, or the columns of a table, sharing where it can.

Mappings, tuples, dataclasses and lists of those keep their structure, and a table becomes a
dict. Strings and other objects pass through. `fields` maps a key, or a tuple of keys, to the
function that converts it, such as pad. `float_dtype` converts every other floating leaf.
`nulls` is the value for nulls, or a mapping from key to one. `categories` maps a key to its
list of values, and gives positions in that list.)";

py::object map_tree(py::handle tree, py::handle function) {
  KeyPath path;
  return map_leaves(tree, path, Opening::ForMoving,
                    [&](py::handle leaf) { return function(leaf); });
}

py::object call_beside_captures(py::handle device, py::handle function) {
  const BesideCaptures beside(c10::Device(py::str(device)).type());
  return function();
}

}  // namespace

void bind_batches(py::module_& module) {
  std::ignore = BatchArguments();  // Makes the defaults, before any other thread could.
  static std::array<PyMethodDef, 6> methods{
      batch_method<kStack>(kStackManual), batch_method<kPad>(kPadManual),
      batch_method<kPack>(kPackManual),   batch_method<kAsTensors>(kAsTensorsManual),
      batch_method<kCollator>(),          PyMethodDef{}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) {
    throw py::error_already_set();
  }
  define(module, "_map_leaves", map_tree);
  define(module, "_measure_integer_rows", measure_integer_rows);
  define(module, "_positions_in_rows", positions_in_rows);
  define(module, "_call_beside_captures", call_beside_captures);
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
