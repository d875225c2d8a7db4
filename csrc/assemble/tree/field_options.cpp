#include "assemble/tree/field_options.h"

#include "assemble/columns/to_list.h"
#include "assemble/tree/leaves.h"
#include "core/convert/to_tensor.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// The same tree, with each of its tensors at `place`.
py::object place_tensors(py::handle tree, const PlaceOptions& place, KeyPath& path) {
  return map_leaves(tree, path, Opening::EveryContainer, [&](py::handle leaf) {
    if (!is_tensor(leaf)) {
      return hold(leaf);
    }
    const at::Tensor& tensor = unpack_tensor(leaf);
    return wrap_tensor(
        place.from(tensor.device()).convert(tensor, tensor.scalar_type(), /*copy=*/false));
  });
}

}  // namespace

bool FieldOptions::names_key_inside() const {
  return functions_.keys_inside(path_) || nulls_.keys_inside(path_) ||
         categories_.keys_inside(path_);
}

py::list FieldOptions::fields_named_inside() const {
  py::list named;
  for (const ByKey* argument : {&functions_, &nulls_, &categories_}) {
    if (const py::handle keys = argument->keys_inside(path_)) {
      for (const py::handle key : keys) {
        if (!PyLong_Check(key.ptr())) {
          named.append(key);
        }
      }
    }
  }
  return named;
}

FieldOptions::FieldOptions(const TreeArguments& arguments, const char* root)
    : arguments_(arguments),
      root_(root),
      functions_(arguments.fields, "fields"),
      nulls_(!arguments.nulls.is_none() && is_mapping(arguments.nulls) ? arguments.nulls
                                                                       : py::handle(Py_None),
             "nulls"),
      categories_(arguments.categories, "categories") {
  if (!arguments.nulls.is_none() && is_mapping(arguments.nulls)) {
    arguments_.nulls = Py_None;
  }
  if (arguments.float_dtype && !c10::isFloatingType(*arguments.float_dtype)) {
    fail(PyExc_TypeError, "expected float_dtype to be a floating dtype, but found ",
         dtype_name(*arguments.float_dtype));
  }
}

std::string FieldOptions::where(IntArrayRef index) const {
  return root_ + path_.text() + index_text(index);
}

py::handle FieldOptions::function() {
  const py::handle function = functions_.find(path_);
  if (function && PyCallable_Check(function.ptr()) == 0) {
    fail(PyExc_TypeError, "expected a function in fields for ", where(), ", but found ",
         type_name(function));
  }
  return function;
}

py::handle FieldOptions::nulls() {
  const py::handle own = nulls_.find_nearest(path_);
  return own ? own : arguments_.nulls;
}

ValueRequest FieldOptions::request() {
  const bool is_categorical = categories_.has(path_);
  return {.float_dtype = float_dtype(),
          .fills_nulls = !nulls().is_none() && (is_categorical || !is_text(nulls())),
          .finds_categories = is_categorical};
}

bool FieldOptions::has_nulls_within() {
  return !nulls().is_none() || nulls_.keys_inside(path_);
}

py::list FieldOptions::optional_keys() {
  py::list optional;
  if (const py::handle keys = nulls_.keys_inside(path_)) {
    for (const py::handle key : keys) {
      if (const auto inside = path_.enter(key); nulls_.has(path_)) {
        optional.append(key);
      }
    }
  }
  return optional;
}

bool FieldOptions::is_expected() {
  return functions_.has(path_) || categories_.has(path_) ||
         (arguments_.precedents && arguments_.precedents.contains(path_.keys()));
}

Precedent* FieldOptions::precedent() {
  // Keys that differ in every batch, such as the names of samples, must not pile up for ever.
  constexpr Py_ssize_t kMostKeys = 1 << 16;
  PyObject* const all = arguments_.precedents.ptr();
  if (all == nullptr || path_.memo() != nullptr) {
    return static_cast<Precedent*>(path_.memo());
  }
  const py::tuple keys = path_.keys();
  PyObject* found = PyDict_GetItemWithError(all, keys.ptr());
  if (found == nullptr && PyErr_Occurred() == nullptr) {
    if (PyDict_GET_SIZE(all) >= kMostKeys) {
      return nullptr;
    }
    const py::capsule fresh(new Precedent,
                            [](void* held) { delete static_cast<Precedent*>(held); });
    found = PyDict_SetDefault(all, keys.ptr(), fresh.ptr());
  }
  void* precedent = found != nullptr ? PyCapsule_GetPointer(found, nullptr) : nullptr;
  if (precedent == nullptr) {
    throw py::error_already_set();
  }
  return static_cast<Precedent*>(path_.memo() = precedent);
}

py::handle FieldOptions::categories() {
  return categories_.find(path_);
}

Categories FieldOptions::kept_categories() {
  Precedent* const own = precedent();
  return {categories(), own != nullptr ? &own->vocabulary : nullptr};
}

void FieldOptions::naming_key(c10::function_ref<void()> work) const {
  try {
    work();
  } catch (py::error_already_set& error) {
    // Only the built-in classes are sure to be made from a message alone.
    for (PyObject* type : {PyExc_ValueError, PyExc_TypeError, PyExc_OverflowError}) {
      if (error.type().ptr() == type) {
        raise_message(type, c10::str("in ", where(), ": ", std::string(py::str(error.value()))),
                      &error);
      }
    }
    throw;
  }
}

py::object FieldOptions::call(c10::function_ref<py::object()> function) {
  const BatchMemory memory(place().memory(), place().device.value_or(c10::kCPU));
  py::object result;
  naming_key([&] { result = function(); });
  const bool has_place = place().device || place().memory() != Placement::Memory::Reused;
  return has_place ? place_tensors(result, place(), path_) : result;
}

py::object FieldOptions::convert(ArrayView&& view) const {
  const Request request = request_at(place(), dtype_for(view.element.type));
  return wrap_tensor(to_tensor(std::move(view), request));
}

void FieldOptions::require_all_met() const {
  for (const ByKey* argument : {&functions_, &nulls_, &categories_}) {
    argument->require_all_met(root_);
  }
}

}  // namespace tde
