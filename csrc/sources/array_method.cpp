#include "sources/array_method.h"

#include "sources/classify.h"
#include "sources/numpy.h"

namespace tde {

Reading read_array_method(py::handle object, Refusal& refusal) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), attribute_of(Offer::ArrayMethod));
  if (result == nullptr) {
    return {refusal.declined(), {}};
  }
  const py::object array = steal_or_throw(result);
  if (classify(array).kind != Kind::NdArray) {
    fail(PyExc_TypeError, "expected an ndarray from ", type_name(object), ".__array__, but found ",
         type_name(array));
  }
  const bool is_private = is_private_ndarray(array);
  Reading reading = read_ndarray(array, refusal);
  if (reading.view) {
    reading.view->protocol = Protocol::ArrayMethod;
    reading.view->provenance = is_private ? Provenance::Private : Provenance::Uncertain;
  }
  return reading;
}

}  // namespace tde
