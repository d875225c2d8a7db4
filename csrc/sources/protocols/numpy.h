// NumPy arrays and scalars, read from their structs. NumPy is needed neither to build nor to run.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// `array` is an ndarray. Only the class itself derives straight from object.
inline bool is_exact_ndarray(py::handle array) {
  return Py_TYPE(array.ptr())->tp_base == &PyBaseObject_Type;
}

/// Fills `view` from an ndarray. False, with no Python code run, if torch lacks the dtype.
bool view_ndarray(py::handle array, ArrayView& view);

/// The same for just its geometry, which is valid for as long as the caller holds the array.
bool block_of_ndarray(py::handle array, Block& block);

/// As block_of_ndarray(), for any object. False for a subclass, whose memory may not say all.
inline bool is_plain_ndarray(py::handle object, const Traits& traits, Block& block) {
  return traits.kind == Kind::NdArray && is_exact_ndarray(object) &&
         block_of_ndarray(object, block);
}

/// Whether the ndarray still has the address and the shape that it had when `block` was taken.
bool ndarray_lies_at(py::handle array, const Block& block);

/// NumPy's letter for the kind of an ndarray's dtype, such as 'O' for objects.
char kind_of_ndarray(py::handle array);
inline bool holds_text(py::handle array) {
  return std::string_view("UST").find(kind_of_ndarray(array)) != std::string_view::npos;
}
bool holds_records(py::handle array);
inline bool holds_times_or_records(py::handle array) {
  return kind_of_ndarray(array) == 'M' || kind_of_ndarray(array) == 'm' || holds_records(array);
}

/// The data of `array` if its dtype, shape and strides are those of `model`, and else null.
const std::byte* data_if_like_ndarray(py::handle model, py::handle array);

/// As view_ndarray(), but an object array gives its items, and other dtypes a refusal.
Reading read_ndarray(py::handle array, Refusal& refusal);

/// Whether the caller's reference to the ndarray is the only way to reach its memory. It may be a
/// view of another that nothing else refers to.
bool is_private_ndarray(py::handle array);

std::optional<ScalarType> numpy_scalar_type(py::handle scalar);

/// Of the NumPy scalars that torch has no dtype for, only these are numbers it can store.
inline bool is_long_double(py::handle scalar) {
  return std::string_view(type_name(scalar)).ends_with("longdouble");
}

/// Where a NumPy scalar of a numeric type keeps its value.
inline std::byte* numpy_scalar_data(py::handle scalar) {
  return reinterpret_cast<std::byte*>(scalar.ptr()) + sizeof(PyObject);
}

ArrayView view_numpy_scalar(py::handle scalar, ScalarType type);

/// Whether an ndarray or a buffer, and everything that it is a view of, is known to be read-only.
/// It runs no Python code.
bool is_frozen(py::handle exporter);

/// The address of its dtype object, and its rank.
std::pair<const void*, int> nature_of_ndarray(py::handle array);

}  // namespace tde
