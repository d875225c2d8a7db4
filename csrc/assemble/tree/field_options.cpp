#include "assemble/tree/field_options.h"

#include "assemble/nested/python_numbers.h"
#include "assemble/tree/container.h"
#include "core/convert/to_tensor.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// The same tree, with each of its tensors at `place`.
py::object place_tensors(py::handle node, const PlaceOptions& place, KeyPath& path) {
  if (is_tensor(node)) {
    const at::Tensor& tensor = unpack_tensor(node);
    return wrap_tensor(
        place.from(tensor.device()).convert(tensor, tensor.scalar_type(), /*copy=*/false));
  }
  const Traits traits = classify(node);
  const bool is_row = PyList_CheckExact(node.ptr()) &&
                      count_run(PySequence_Fast_ITEMS(node.ptr()), PyList_GET_SIZE(node.ptr()),
                                kAllKinds) == PyList_GET_SIZE(node.ptr());
  const std::optional<Container> container = is_row ? std::nullopt : Container::of(node, traits);
  if (!container) {
    return hold(node);
  }
  // A container is made anew only if it has to be, as not every class can be.
  std::vector<py::object> children;
  bool has_changed = false;
  for (int64_t i = 0; i < container->size(); ++i) {
    const auto inside = path.enter(container->key(i));
    has_changed |= !children.emplace_back(place_tensors(container->child(i), place, path))
                        .is(container->child(i));
  }
  return has_changed ? container->build(path, [&](int64_t i) { return children[i]; }) : hold(node);
}

}  // namespace

FieldOptions::ByKey::ByKey(py::handle mapping, const char* name) : name_(name) {
  if (mapping.is_none()) {
    return;
  }
  if (!is_mapping(mapping)) {
    fail(PyExc_TypeError, "expected ", name, " to be a mapping from keys, but found ",
         type_name(mapping));
  }
  py::dict entries;
  for (const py::handle key : py::list(hold(mapping))) {
    entries[PyTuple_Check(key.ptr()) ? py::tuple(hold(key)) : py::make_tuple(key)] = mapping[key];
  }
  if (!entries.empty()) {
    unmet_ = entries.attr("copy")();
    entries_ = std::move(entries);
  }
}

py::handle FieldOptions::ByKey::find(const KeyPath& path) {
  if (!entries_) {
    return {};
  }
  const auto look_up = [&](py::handle keys) -> py::handle {
    PyObject* found = PyDict_GetItemWithError(entries_.ptr(), keys.ptr());
    if (PyErr_Occurred() != nullptr || (found != nullptr && unmet_.contains(keys) &&
                                        PyDict_DelItem(unmet_.ptr(), keys.ptr()) != 0)) {
      throw py::error_already_set();
    }
    return found;
  };
  const py::tuple keys = path.keys();
  py::handle found = look_up(keys);
  if (!found && path.has_named_tuple()) {
    found = look_up(path.keys(/*by_position=*/true));
  }
  if (!found && keys.size() == 1 && PyTuple_Check(keys[0].ptr())) {
    found = look_up(keys[0]);  // The data's own key is a tuple.
  }
  return found;
}

bool FieldOptions::ByKey::has_key_inside(const KeyPath& path) const {
  if (!entries_) {
    return false;
  }
  const py::tuple outer = path.keys();
  const py::slice start(0, std::ssize(outer), 1);
  return std::any_of(entries_.begin(), entries_.end(), [&](py::handle keys) {
    return py::len(keys) > outer.size() && outer.equal(keys[start]);
  });
}

bool FieldOptions::names_key_inside() const {
  return functions_.has_key_inside(path_) || nulls_.has_key_inside(path_) ||
         categories_.has_key_inside(path_);
}

void FieldOptions::ByKey::require_all_met(const char* root) const {
  if (!entries_ || PyDict_GET_SIZE(unmet_.ptr()) == 0) {
    return;
  }
  const py::tuple keys = py::object(py::list(unmet_)[0]);
  fail(PyExc_KeyError, name_, " names ",
       std::string(py::repr(keys.size() == 1 ? py::object(keys[0]) : py::object(keys))),
       ", which is not a key of ", root, ", or else is in the care of a function");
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
  const py::handle own = nulls_.find(path_);
  return own ? own : arguments_.nulls;
}

py::handle FieldOptions::categories() {
  return categories_.find(path_);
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

py::object FieldOptions::call(py::handle function, py::handle column) {
  const BatchMemory memory(place().memory(), place().device.value_or(c10::kCPU));
  py::object result;
  naming_key([&] { result = function(column); });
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
