#include "sources/protocols/array_method.h"

#include "sources/classify.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

/// Null, with the error set, if the call fails.
PyObject* call_array_method(py::handle object, bool forbids_copy) {
  static PyObject* const copy_keyword = PyTuple_Pack(1, intern("copy"));
  const std::array<PyObject*, 2> arguments{object.ptr(), Py_False};
  PyObject* const name = attribute_of(Offer::ArrayMethod);
  if (forbids_copy) {
    PyObject* result = PyObject_VectorcallMethod(name, arguments.data(), 1, copy_keyword);
    if (result != nullptr || PyErr_Occurred() != PyExc_TypeError) {
      return result;
    }
    PyErr_Clear();  // The keyword came with NumPy 2.
  }
  return PyObject_VectorcallMethod(name, arguments.data(), 1, nullptr);
}

}  // namespace

Reading read_array_method(py::handle object, Attempt& attempt) {
  PyObject* result = call_array_method(object, attempt.copy == false);
  if (result == nullptr) {
    return {attempt.declined(), {}};
  }
  const py::object array = steal_or_throw(result);
  if (classify(array).kind != Kind::NdArray) {
    fail(PyExc_TypeError, "expected an ndarray from ", type_name(object), ".__array__, but found ",
         type_name(array));
  }
  static Imported is_masked("numpy.ma", "is_masked");
  if ((classify(array).library->has_mask && py::bool_(is_masked(array))) ||
      (attempt.rules == Rules::Batch && holds_times_or_records(array))) {
    return {std::nullopt, array};
  }
  const bool is_private = is_private_ndarray(array);
  Reading reading = read_ndarray(array, attempt);
  if (reading.view) {
    reading.view->protocol = Protocol::ArrayMethod;
    reading.view->provenance = is_private ? Provenance::Private : Provenance::Uncertain;
  }
  return reading;
}

}  // namespace tde
