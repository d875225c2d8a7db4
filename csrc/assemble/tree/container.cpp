#include "assemble/tree/container.h"

#include "runtime/upcalls.h"
#include "sources/libraries.h"

namespace tde {
namespace {

constinit Imported shallow_copy("copy", "copy");

/// What `rebuild` makes, or else `plain` if the class will not be made in that way.
py::object rebuilt_or(py::object plain, c10::function_ref<py::object()> rebuild) {
  try {
    return rebuild();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_TypeError)) {
      throw;
    }
    return plain;
  }
}

py::object tuple_of(py::handle iterable) {
  return steal_or_throw(PySequence_Tuple(iterable.ptr()));
}

/// A copy of the object's __dict__, which is empty if it has none.
py::dict attributes_of(py::handle object) {
  static PyObject* const dict_attribute = intern("__dict__");
  const py::object attributes = optional_attribute(object, dict_attribute);
  return attributes ? py::dict(attributes.attr("copy")()) : py::dict();
}

/// Whether an attribute is only what a cached_property has worked out from the others.
bool is_cached(py::handle object, py::handle name) {
  static Imported cached_property("functools", "cached_property");
  const py::object member = hold(
      PyUnicode_Check(name.ptr()) ? _PyType_Lookup(Py_TYPE(object.ptr()), name.ptr()) : nullptr);
  return member && py::isinstance(member, cached_property.get());
}

}  // namespace

py::object rebuild_mapping(py::handle model, py::dict items, bool by_update) {
  static Imported mutable_mapping("collections.abc", "MutableMapping");
  if (PyDict_CheckExact(model.ptr())) {
    return items;
  }
  return rebuilt_or(items, [&] {
    // A plain copy of a class that wraps a dict would share that dict with the model.
    const bool can_be_copied =
        by_update || PyDict_Check(model.ptr()) || py::hasattr(model, "__copy__");
    if (!can_be_copied || !py::isinstance(model, mutable_mapping.get())) {
      return py::type::of(model)(items);
    }
    py::object clone = shallow_copy.get()(model);
    if (by_update) {
      clone.attr("update")(items);
    } else {
      for (const auto [key, value] : items) {
        clone[key] = value;
      }
    }
    return clone;
  });
}

py::object rebuild_sequence(py::handle model, py::list items) {
  static Imported mutable_sequence("collections.abc", "MutableSequence");
  if (PyList_CheckExact(model.ptr())) {
    return items;
  }
  return rebuilt_or(items, [&] {
    if (!py::isinstance(model, mutable_sequence.get())) {
      return py::type::of(model)(items);
    }
    py::object clone = shallow_copy.get()(model);
    for (size_t i = 0; i < items.size(); ++i) {
      clone[py::int_(i)] = items[i];
    }
    return clone;
  });
}

py::object column_of_samples(const py::tuple& samples, py::handle key,
                             c10::function_ref<std::string(int64_t)> where, bool as_tuple) {
  const int64_t position =
      PyLong_CheckExact(key.ptr()) ? PyNumber_AsSsize_t(key.ptr(), nullptr) : -1;
  const int64_t count = PyTuple_GET_SIZE(samples.ptr());
  py::object column = steal_or_throw((as_tuple ? PyTuple_New : PyList_New)(count));
  PyObject** const slots = PySequence_Fast_ITEMS(column.ptr());
  for (int64_t i = 0; i < count; ++i) {
    const py::handle sample = PyTuple_GET_ITEM(samples.ptr(), i);
    if (PyTuple_CheckExact(sample.ptr()) && position >= 0 &&
        position < PyTuple_GET_SIZE(sample.ptr())) {
      slots[i] = Py_NewRef(PyTuple_GET_ITEM(sample.ptr(), position));
      continue;
    }
    if (PyObject* value = PyObject_GetItem(sample.ptr(), key.ptr())) {
      slots[i] = value;
      continue;
    }
    py::error_already_set error;
    const bool lacks_key = error.matches(PyExc_KeyError);
    if (!lacks_key && !error.matches(PyExc_TypeError)) {
      throw py::error_already_set(error);
    }
    raise_message(
        lacks_key ? PyExc_KeyError : PyExc_TypeError,
        c10::str(
            "expected the key ", std::string(py::repr(key)), " at ", where(i), ", as in sample 0",
            lacks_key ? ""
                      : c10::str(", but found ", sample.is_none() ? "None" : type_name(sample))),
        &error);
  }

  return column;
}

bool Container::is_like(const Container& other) const {
  if (size() != other.size() || has_keys() != other.has_keys()) {
    return false;
  }
  return !keys_ || !other.keys_ || keys_.equal(other.keys_) ||
         (has_keys() && py::set(keys_).equal(py::set(other.keys_)));
}

std::optional<Container> Container::of(py::handle node, const Traits& traits) {
  static PyObject* const tuple_fields = intern("_fields");
  static PyObject* const dataclass_fields = intern("__dataclass_fields__");
  static PyObject* const tensorclass_mark = intern("_is_tensorclass");
  static Imported size_class("torch",
                             "Size");  // It is a row of numbers, and can hold nothing else.
  static Imported fields_of("dataclasses", "fields");
  if (PyDict_CheckExact(node.ptr())) {
    const Py_ssize_t size = PyDict_GET_SIZE(node.ptr());
    py::tuple keys(size);
    py::tuple children(size);
    PyObject* key = nullptr;
    PyObject* child = nullptr;
    // Making the tuples may have collected garbage, which can run any code.
    if (PyDict_GET_SIZE(node.ptr()) != size) {
      fail(PyExc_RuntimeError, "a dict changed size while it was being converted");
    }
    for (Py_ssize_t at = 0, i = 0; PyDict_Next(node.ptr(), &at, &key, &child) != 0; ++i) {
      PyTuple_SET_ITEM(keys.ptr(), i, Py_NewRef(key));
      PyTuple_SET_ITEM(children.ptr(), i, Py_NewRef(child));
    }
    return Container(Form::Mapping, node, std::move(keys), std::move(children));
  }
  if (PyList_Check(node.ptr()) || PyTuple_CheckExact(node.ptr())) {
    return Container(PyList_Check(node.ptr()) ? Form::List : Form::Tuple, node, {}, tuple_of(node));
  }
  if (traits.kind != Kind::Other || traits.library->is_sparse) {
    return std::nullopt;
  }
  if (traits.library->is_container || type_has(node, tensorclass_mark)) {
    const py::object items = upcall::fields_of_container(node);
    if (!items.is_none()) {
      return Container(Form::Foreign, node, tuple_of(items), tuple_of(items.attr("values")()));
    }
  }
  if (PyTuple_Check(node.ptr()) && type_has(node, tuple_fields)) {
    py::object keys = tuple_of(node.attr(tuple_fields));
    py::object children = tuple_of(node);
    if (py::len(keys) == py::len(children)) {
      return Container(Form::NamedTuple, node, std::move(keys), std::move(children));
    }
  }
  if (PyTuple_Check(node.ptr()) && !py::type::handle_of(node).is(size_class.get())) {
    return Container(Form::Tuple, node, {}, tuple_of(node));
  }
  py::list keys;
  py::list children;
  if (is_mapping(node)) {
    for (const py::handle key : tuple_of(node)) {
      keys.append(key);
      children.append(node[key]);
    }
    return Container(Form::Mapping, node, tuple_of(keys), tuple_of(children));
  }
  if (!type_has(node, dataclass_fields) || traits.offers != 0) {
    return std::nullopt;
  }
  for (const py::handle field : fields_of.get()(node)) {
    const py::object name = field.attr("name");
    if (const py::object child = optional_attribute(node, name.ptr())) {  // It may not be set yet.
      keys.append(name);
      children.append(child);
    }
  }
  // What __post_init__ or later code has set belongs to this instance just as its fields do.
  for (const auto [name, child] : attributes_of(node)) {
    if (!keys.contains(name) && !is_cached(node, name) &&
        !(PyUnicode_Check(name.ptr()) && name.cast<std::string_view>().starts_with("__"))) {
      keys.append(name);
      children.append(child);
    }
  }
  return Container(Form::Dataclass, node, tuple_of(keys), tuple_of(children));
}

py::object Container::blank() const {
  // Only dicts, lists and tuples are sure to take None, and to run no code of the caller's for it.
  const py::tuple items(nones(size()));
  if (has_keys() || form_ == Form::Dataclass) {
    return py::type::of(py::dict()).attr("fromkeys")(keys_);
  }
  if (form_ == Form::NamedTuple) {
    return py::type::of(items).attr("__new__")(py::type::of(node_), items);
  }
  return form_ == Form::List ? py::object(py::list(items)) : py::object(items);
}

py::dict Container::items() const {
  py::dict items;
  for (int64_t i = 0; i < size(); ++i) {
    items[key(i)] = child(i);
  }
  return items;
}

Container Container::with_keys(const py::dict& all, bool keeps_class) const {
  return {keeps_class ? form_ : Form::Mapping, keeps_class ? node_ : py::handle(all), tuple_of(all),
          tuple_of(all.attr("values")())};
}

py::object Container::build(KeyPath& path, c10::function_ref<py::object(int64_t)> convert,
                            py::handle samples) const {
  static Imported packed_sequence("torch.nn.utils.rnn", "PackedSequence");
  const auto converted = [&](int64_t i) {
    check_signals();
    if (form_ == Form::NamedTuple && i == 1 && py::isinstance(node_, packed_sequence.get())) {
      return hold(child(i));  // Its batch_sizes must stay on the host.
    }
    const auto inside = path.enter(key(i), form_ == Form::NamedTuple ? i : -1);
    return convert(i);
  };
  if (has_keys()) {
    py::dict items;
    for (int64_t i = 0; i < size(); ++i) {
      if (PyDict_SetItem(items.ptr(), key(i).ptr(), converted(i).ptr()) != 0) {
        throw py::error_already_set();
      }
    }
    return form_ == Form::Foreign ? upcall::rebuild_container(node_, items, samples)
                                  : rebuild_mapping(node_, std::move(items));
  }
  if (form_ == Form::Dataclass) {
    // Its __init__ may check or convert its arguments, and a frozen one refuses a plain setattr.
    py::object clone = shallow_copy.get()(node_);
    for (const auto attribute : attributes_of(clone)) {
      if (is_cached(clone, attribute.first)) {
        clone.attr("__dict__").attr("pop")(attribute.first);
      }
    }
    for (int64_t i = 0; i < size(); ++i) {
      if (PyObject_GenericSetAttr(clone.ptr(), key(i).ptr(), converted(i).ptr()) != 0) {
        throw py::error_already_set();
      }
    }
    return clone;
  }
  py::list items;
  for (int64_t i = 0; i < size(); ++i) {
    items.append(converted(i));
  }
  if (form_ == Form::NamedTuple) {
    return py::type::of(node_)(*items);
  }
  return PyTuple_CheckExact(node_.ptr()) ? tuple_of(items)
                                         : rebuild_sequence(node_, std::move(items));
}

}  // namespace tde
