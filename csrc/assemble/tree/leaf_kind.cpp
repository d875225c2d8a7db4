#include "assemble/tree/leaf_kind.h"

#include "assemble/columns/to_list.h"
#include "assemble/tree/container.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

char kind_of_scalar(py::handle scalar) {
  return scalar.attr("dtype").attr("kind").cast<char>();
}

/// A pandas column says so far sooner than it is taken apart.
bool has_numeric_dtype(py::handle column) {
  static PyObject* const dtype_attribute = intern("dtype");
  static PyObject* const kind_attribute = intern("kind");
  const py::object dtype = optional_attribute(column, dtype_attribute);
  const py::object kind = dtype ? optional_attribute(dtype, kind_attribute) : py::object();
  return kind && py::str("biufc").contains(kind);
}

bool may_be_unwrapped(py::handle object, const Traits& traits) {
  switch (traits.kind) {
    case Kind::NdArray:
      return kind_of_ndarray(object) == 'O' || holds_records(object);
    case Kind::NumPyScalar:
      return traits.scalar_type == ScalarType::Undefined && kind_of_scalar(object) == 'V';
    case Kind::Other:
      return traits.is_table ||
             (traits.library->take_apart != nullptr && !has_numeric_dtype(object));
    default:
      return false;
  }
}

}  // namespace

bool is_array_or_number(py::handle object, const Traits& traits) {
  switch (traits.kind) {
    case Kind::String:
    case Kind::Bytes:
    case Kind::Storage:
    case Kind::Symbolic:
      return false;
    case Kind::NumPyScalar:
      return traits.scalar_type != ScalarType::Undefined || is_long_double(object) ||
             kind_of_scalar(object) == 'm' || kind_of_scalar(object) == 'M';
    case Kind::NdArray:
      return !holds_text(object);
    case Kind::Other: {
      const auto is_offered = [&](Offer offer) { return offers(object, traits, offer); };
      return !PyType_Check(object.ptr()) &&
             (traits.offers != 0 || PyObject_CheckBuffer(object.ptr()) != 0 ||
              PyCapsule_IsValid(object.ptr(), "dltensor") != 0 ||
              PyCapsule_IsValid(object.ptr(), "dltensor_versioned") != 0 ||
              std::ranges::any_of(std::array{Offer::DLPack, Offer::CudaArrayInterface,
                                             Offer::ArrayInterface, Offer::ArrayMethod},
                                  is_offered));
    }
    default:
      return true;
  }
}

py::object unwrapped(py::handle object, const Traits& traits) {
  if (!may_be_unwrapped(object, traits)) {
    return {};
  }
  const Columnar read = read_columnar(object, traits);
  if (read.members) {
    py::dict columns(read.members);
    if (columns.size() != py::len(read.members)) {
      fail(PyExc_ValueError, "expected columns with distinct names in each ", type_name(object),
           "; rename or drop one");
    }
    return columns;
  }
  if (read.column && !read.column->column.leaf().has_numbers()) {
    const py::list rows = list_of_column(read.column->column, Py_None, [&](IntArrayRef index) {
      return type_name(object) + index_text(index);
    });
    return read.column->is_scalar ? py::object(rows[0]) : py::object(rows);
  }
  return read.rows;
}

LeafKind kind_of_item(py::handle item, int64_t depth) {
  if (depth > kMaxDims) {
    return LeafKind::Numbers;  // Their walk refuses a cycle.
  }
  if (PyList_CheckExact(item.ptr()) || (depth > 0 && PyTuple_CheckExact(item.ptr()))) {
    return leaf_kind_of(item, depth + 1);
  }
  if (PyList_Check(item.ptr())) {  // A subclass may not have read its items yet.
    return leaf_kind_of(steal_or_throw(PySequence_List(item.ptr())), depth + 1);
  }
  if (PyDict_CheckExact(item.ptr()) || PyTuple_CheckExact(item.ptr())) {
    return LeafKind::Containers;
  }
  if (PyUnicode_CheckExact(item.ptr())) {
    return LeafKind::Objects;
  }
  const Traits traits = classify(item);
  if (item.is_none() || traits.library->is_null) {
    return LeafKind::Nothing;
  }
  if (traits.is_table || traits.library->is_sparse || Container::of(item, traits)) {
    return LeafKind::Containers;
  }
  if (const py::object plain = unwrapped(item, traits)) {
    return kind_of_item(plain, depth + 1);
  }
  return is_array_or_number(item, traits) ? LeafKind::Numbers : LeafKind::Objects;
}

LeafKind leaf_kind_of(py::handle list, int64_t depth) {
  require_stack();
  bool has_nan = false;
  for (int64_t i = 0; i < PySequence_Fast_GET_SIZE(list.ptr()); ++i) {
    const py::object item = hold(PySequence_Fast_GET_ITEM(list.ptr(), i));
    if (is_nan(item)) {
      has_nan = true;
      continue;
    }
    if (const LeafKind leaves = kind_of_item(item, depth); leaves != LeafKind::Nothing) {
      return leaves;
    }
    check_signals();
  }
  return has_nan ? LeafKind::Numbers : LeafKind::Nothing;
}

void require_one_kind(py::handle list, LeafKind kind, Locator locate) {
  const LeafKind other = kind == LeafKind::Objects ? LeafKind::Numbers : LeafKind::Objects;
  const PyTypeObject* agreed = nullptr;
  for (int64_t i = 0; i < PyList_GET_SIZE(list.ptr()); ++i) {
    if (Py_TYPE(PyList_GET_ITEM(list.ptr(), i)) == agreed) {
      continue;
    }
    const py::object item = hold(PyList_GET_ITEM(list.ptr(), i));
    const LeafKind own = is_nan(item) ? LeafKind::Nothing : kind_of_item(item);
    if (own == other) {
      fail(PyExc_TypeError, "expected ",
           kind == LeafKind::Objects ? "text or other objects" : "numbers", " at ", locate(i),
           ", as in the other rows, but found ", brief_repr(item),
           "; a function in fields takes rows that differ");
    }
    // Text among numbers is refused as they are converted, while objects pass through unread.
    if (own == kind && (kind == LeafKind::Numbers || PyUnicode_Check(item.ptr()) ||
                        PySequence_Check(item.ptr()) == 0)) {
      agreed = Py_TYPE(item.ptr());
    }
  }
}

}  // namespace tde
