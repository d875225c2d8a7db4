#include "assemble/tree/by_key.h"

namespace tde {
namespace {

py::object start_of(const py::tuple& keys, Py_ssize_t size) {
  return steal_or_throw(PyTuple_GetSlice(keys.ptr(), 0, size));
}

py::handle entry_of(py::handle dict, py::handle key) {
  PyObject* found = PyDict_GetItemWithError(dict.ptr(), key.ptr());
  if (found == nullptr && PyErr_Occurred() != nullptr) {
    throw py::error_already_set();
  }
  return found;
}

}  // namespace

ByKey::ByKey(py::handle mapping, const char* name) : name_(name) {
  if (mapping.is_none()) {
    return;
  }
  if (!is_mapping(mapping)) {
    fail(PyExc_TypeError, "expected ", name, " to be a mapping from keys, but found ",
         type_name(mapping));
  }
  py::dict entries;
  const py::dict inside;
  for (const py::handle key : py::list(hold(mapping))) {
    const py::tuple keys =
        PyTuple_Check(key.ptr()) ? py::tuple(hold(key)) : py::tuple(py::make_tuple(key));
    entries[keys] = mapping[key];
    for (Py_ssize_t size = 0; size < std::ssize(keys); ++size) {
      const py::object start = start_of(keys, size);
      if (!entry_of(inside, start)) {
        inside[start] = py::list();
      }
      py::list(hold(entry_of(inside, start))).append(keys[size]);
    }
  }
  if (!entries.empty()) {
    unmet_ = steal_or_throw(PyDict_Copy(entries.ptr()));
    entries_ = std::move(entries);
    inside_ = inside;
  }
}

py::handle ByKey::look_up(py::handle keys) {
  const py::handle found = entry_of(entries_, keys);
  if (found && entry_of(unmet_, keys) && PyDict_DelItem(unmet_.ptr(), keys.ptr()) != 0) {
    throw py::error_already_set();
  }
  return found;
}

py::handle ByKey::find(const KeyPath& path) {
  if (!entries_) {
    return {};
  }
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

py::handle ByKey::find_nearest(const KeyPath& path) {
  py::handle found = find(path);
  for (int64_t size = path.size() - 1; entries_ && !found && size > 0; --size) {
    found = look_up(start_of(path.keys(), size));
  }
  return found;
}

py::handle ByKey::keys_inside(const KeyPath& path) const {
  return entries_ ? entry_of(inside_, path.keys()) : py::handle();
}

void ByKey::require_all_met(const char* root) const {
  if (!entries_ || PyDict_GET_SIZE(unmet_.ptr()) == 0) {
    return;
  }
  const py::tuple keys = py::object(py::list(unmet_)[0]);
  fail(PyExc_KeyError, name_, " names ",
       std::string(py::repr(keys.size() == 1 ? py::object(keys[0]) : py::object(keys))),
       ", which is not a key of ", root, ", or else is in the care of a function");
}

}  // namespace tde
