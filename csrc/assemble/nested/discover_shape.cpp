#include "assemble/nested/discover_shape.h"

#include <unordered_set>

#include "assemble/nested/shape_check.h"
#include "runtime/native_stack.h"
#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

class Descent {
 public:
  Descent(WalkContext& context, py::handle root, DiscoveredShape& found)
      : context_(context), root_(root), found_(found) {}

  void run() {
    py::object item = hold(root_);
    // An object array of no dimensions adds no level, and can still hold itself.
    for (int64_t steps = 0; item; ++steps) {
      item = step(item);
      if (std::ssize(found_.shape) > kMaxDims || steps > 3 * kMaxDims) {
        refuse_depth(context_.locate({}));
      }
    }
  }

 private:
  /// Adds what `item` says of the shape. Returns the next item down, or null at a leaf.
  py::object step(py::handle item) {
    const Traits traits = classify(item);
    DtypeInference& dtype = context_.dtype;
    switch (traits.kind) {
      case Kind::ListOrTuple:
      case Kind::Range:
        return enter(item);
      case Kind::Bytes:
        if (is_exact(context_.rules)) {
          break;
        }
        if (dtype.is_given()) {
          return enter(item);
        }
        refuse_string(item, where(), PyExc_TypeError);
      case Kind::String:
        // torch takes a string in a list for a sequence of strings, and runs out of dimensions.
        refuse_string(item, where(),
                      found_.shape.empty() || is_exact(context_.rules) ||
                              classify(root_).kind == Kind::NdArray
                          ? PyExc_TypeError
                          : PyExc_ValueError);
      case Kind::Bool:
      case Kind::Int:
      case Kind::Float:
      case Kind::Complex:
        dtype.note(traits.kind);
        return {};
      case Kind::NumPyScalar:
        if (traits.scalar_type == ScalarType::Undefined && context_.rules == Rules::Batch) {
          break;
        }
        if (dtype.is_given() && traits.is_sequence) {  // A record, which is a row of its fields.
          return enter(item);
        }
        if (traits.scalar_type != ScalarType::Undefined) {
          dtype.note(traits.scalar_type);
        }
        return {};
      case Kind::Symbolic:
        throw SymbolicValue();
      case Kind::Tensor: {
        const at::Tensor& tensor = unpack_tensor(item);
        return end_with_array(shape_as_item(shape_of(tensor), traits.kind, context_.rules),
                              value_type(tensor), tensor.device());
      }
      case Kind::NdArray:
        if (traits.library->is_null && context_.rules == Rules::Batch) {
          found_.ends_at_null = true;
          return {};
        }
        if (ArrayView view; (traits.library->has_mask ||
                             is_taken_whole(traits, context_.rules,
                                            context_.rules == Rules::Batch || !item.is(root_))) &&
                            view_ndarray(item, view)) {
          return end_with_array(shape_as_item(view.shape, traits.kind, context_.rules),
                                view.element.type, c10::kCPU);
        }
        break;
      case Kind::Storage:
      case Kind::Other:
        found_.ends_at_null = item.is_none();
        break;
    }
    const Interpretation& source = *context_.sources.recall(item, traits).source;
    if (source.view) {
      return end_with_array(shape_as_item(source.view->shape, traits.kind, context_.rules),
                            source.type(), device_of(*source.view));
    }
    // With no items, it is a number of some other class, or an error for the walk to raise.
    return source.items.is(item) ? enter(item) : source.items;
  }

  py::object enter(py::handle sequence) {
    const bool is_builtin = PyList_CheckExact(sequence.ptr()) || PyTuple_CheckExact(sequence.ptr());
    const Py_ssize_t length =
        is_builtin ? PySequence_Fast_GET_SIZE(sequence.ptr()) : PySequence_Size(sequence.ptr());
    if (length < 0) {
      throw py::error_already_set();
    }
    py::object first;
    if (length == 0) {
      context_.dtype.note_empty(context_.rules);
    } else {
      first = is_builtin ? first_with_a_say(sequence) : first_item(sequence);
    }
    found_.shape.push_back(length);
    return first;
  }

  /// A null may stand for a whole sequence, and so shows nothing of the shape.
  py::object first_with_a_say(py::handle list) {
    py::object fallback = hold(PySequence_Fast_GET_ITEM(list.ptr(), 0));
    for (Py_ssize_t i = 0; context_.nulls != nullptr && i < PySequence_Fast_GET_SIZE(list.ptr());
         ++i) {
      py::object item = hold(PySequence_Fast_GET_ITEM(list.ptr(), i));
      if (!has_only_nulls(item, 0)) {
        return item;
      }
      fallback = classify(fallback).kind == Kind::ListOrTuple ? fallback : item;
    }
    return fallback;
  }

  bool has_only_nulls(py::handle item, int64_t depth) {
    if (!PyList_CheckExact(item.ptr()) && !PyTuple_CheckExact(item.ptr())) {
      return context_.stands_for_null(item);
    }
    if (depth > kMaxDims || PySequence_Fast_GET_SIZE(item.ptr()) == 0) {
      return false;
    }
    require_stack();
    for (Py_ssize_t i = 0;
         i < PySequence_Fast_GET_SIZE(item.ptr()) && !all_null_.contains(item.ptr()); ++i) {
      if (!has_only_nulls(hold(PySequence_Fast_GET_ITEM(item.ptr(), i)), depth + 1)) {
        return false;
      }
    }
    all_null_.insert(item.ptr());
    return true;
  }

  py::object first_item(py::handle sequence) {
    if (PyObject* item = PySequence_GetItem(sequence.ptr(), 0)) {
      return steal_or_throw(item);
    }
    py::error_already_set error;
    if (!is_recoverable(error)) {
      throw py::error_already_set(error);
    }
    raise_message(PyExc_ValueError,
                  c10::str("could not determine the shape of the ", type_name(sequence), " at ",
                           where(), ": it has no item 0"),
                  &error);
  }

  py::object end_with_array(IntArrayRef shape, ScalarType type, c10::Device device) {
    found_.shape.append(shape.begin(), shape.end());
    found_.device = device;
    context_.findings.starts_on_device |= !device.is_cpu();
    context_.dtype.note(type);
    return {};
  }

  [[nodiscard]] std::string where() const { return context_.locate(Dims(found_.shape.size())); }

  WalkContext& context_;
  py::handle root_;
  DiscoveredShape& found_;
  /// A few lists that hold each other many times over would otherwise take for ever.
  std::unordered_set<const PyObject*> all_null_;
};

}  // namespace

DiscoveredShape discover_shape(WalkContext& context, py::handle data) {
  DiscoveredShape found;
  Descent(context, data, found).run();
  return found;
}

DiscoveredShape discover_batch_shape(WalkContext& context, py::handle data) {
  DiscoveredShape found = discover_shape(context, data);
  if (context.precedent != nullptr) {
    Dims& earlier = context.precedent->shape;
    if (!found.ends_at_null) {
      earlier = found.shape;
    } else if (earlier.size() > found.shape.size()) {
      found.shape.append(earlier.begin() + found.shape.size(), earlier.end());
    }
  }
  return found;
}

}  // namespace tde
