#include "assemble/tree/record.h"

#include <bit>
#include "assemble/nested/python_numbers.h"
#include "assemble/tree/leaf_kind.h"
#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

enum Role : uint8_t { kNull = 0, kNumber = 1, kArray = 2, kOther = 4 };

Role role_of(py::handle item) {
  static PyObject* const ndim = intern("ndim");

  const Traits traits = classify(item);
  if (item.is_none() || traits.library->is_null) {
    return kNull;
  }
  if (!is_array_or_number(item, traits)) {
    return kOther;
  }
  switch (traits.kind) {
    case Kind::ListOrTuple:
      return kArray;
    case Kind::Tensor:
      return unpack_tensor(item).dim() == 0 ? kNumber : kArray;
    case Kind::NdArray:
      return nature_of_ndarray(item).second == 0 ? kNumber : kArray;
    default:
      const py::object rank = optional_attribute(item, ndim);
      return (traits.kind >= Kind::Bool && traits.kind <= Kind::NumPyScalar) ||
                     (rank && py::int_(0).equal(rank))
                 ? kNumber
                 : kArray;
  }
}

/// Whether two arrays have one dtype and rank. Lists have neither, and so are all alike. `kind` is
/// that of `one`.
bool are_alike(py::handle one, py::handle other, Kind kind) {
  if (Py_TYPE(one.ptr()) == Py_TYPE(other.ptr())) {
    if (kind == Kind::Tensor) {
      const at::Tensor &left = unpack_tensor(one), &right = unpack_tensor(other);
      return left.dtype() == right.dtype() && left.dim() == right.dim();
    }
    if (kind == Kind::ListOrTuple ||
        (kind == Kind::NdArray && nature_of_ndarray(one) == nature_of_ndarray(other))) {
      return true;
    }
  }
  const auto nature = [](py::handle array) {
    return py::make_tuple(py::getattr(array, "dtype", py::none()),
                          py::getattr(array, "ndim", py::none()));
  };
  return nature(one).equal(nature(other));
}

}  // namespace

bool are_records(const py::list& samples, const Precedent* precedent) {
  unsigned roles = 0;
  bool has_null = false;
  bool has_nan = false;
  bool samples_differ = false;
  py::object first_array;
  c10::SmallVector<uint8_t, 64> has_value;  // For each position, whether some sample has one there.
  for (const py::handle sample : samples) {
    if (!PyList_CheckExact(sample.ptr())) {
      continue;
    }
    // Any sample that is a record then disagrees with this one, which is an error either way.
    if (const int64_t size = PyList_GET_SIZE(sample.ptr());
        size > 0 && count_run(PySequence_Fast_ITEMS(sample.ptr()), size, kAllKinds) == size) {
      return false;
    }
    py::object own_array;
    Kind kind = Kind::Other;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(sample.ptr()); ++i) {
      if (roles == kOther && PyUnicode_CheckExact(PyList_GET_ITEM(sample.ptr(), i))) {
        continue;
      }
      const py::object item = hold(PyList_GET_ITEM(sample.ptr(), i));
      const bool is_like_own = own_array && Py_TYPE(item.ptr()) == Py_TYPE(own_array.ptr()) &&
                               are_alike(own_array, item, kind);
      const Role role = is_like_own ? kArray : is_nan(item) ? kNull : role_of(item);
      has_nan |= role == kNull && is_nan(item);
      // NaN is a number beside an array, and a null among text.
      roles |= role;
      roles |= has_nan && (roles & kArray) != 0 ? kNumber : kNull;
      if (std::popcount(roles) > 1 ||
          (role == kArray && own_array && !is_like_own && !are_alike(own_array, item, kind))) {
        return true;
      }
      if (role == kArray && !own_array) {
        own_array = item;
        kind = classify(item).kind;
        first_array = first_array ? first_array : item;
        samples_differ = samples_differ || !are_alike(item, first_array, kind);
      }
      has_null |= role == kNull;
      if (std::cmp_greater_equal(i, has_value.size())) {
        has_value.resize(i + 1);
      }
      has_value[i] |= role;
    }
  }
  if (!has_null) {
    return false;
  }
  if (precedent != nullptr && (precedent->container || !precedent->shape.empty())) {
    return bool(precedent->container);
  }
  // Nothing says that a position with no value is another array, so it gets no array's shape.
  return first_array &&
         (samples_differ || (classify(first_array).kind != Kind::ListOrTuple &&
                             std::ranges::find(has_value, kNull) != has_value.end()));
}

}  // namespace tde
