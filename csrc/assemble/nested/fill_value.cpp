#include "assemble/nested/fill_value.h"

#include <cmath>

#include "assemble/nested/python_numbers.h"
#include "copy/engine.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

py::object plain_number(py::handle given, const char* name) {
  static PyObject* const item_name = intern("item");
  if (given.is_none() || PyLong_CheckExact(given.ptr()) || PyFloat_CheckExact(given.ptr()) ||
      PyBool_Check(given.ptr())) {
    return hold(given);
  }
  const py::object item = optional_attribute(given, item_name);
  py::object number = item ? item() : hold(given);
  if (PyNumber_Check(number.ptr()) == 0) {
    fail(PyExc_TypeError, "expected ", name, " to be a number, but found ", type_name(given));
  }
  if (PyBool_Check(number.ptr())) {
    return number;
  }
  if (PyComplex_Check(number.ptr())) {
    return steal_or_throw(PyComplex_FromCComplex(PyComplex_AsCComplex(number.ptr())));
  }
  return steal_or_throw(PyIndex_Check(number.ptr()) != 0 ? PyNumber_Index(number.ptr())
                                                         : PyNumber_Float(number.ptr()));
}

/// Whether a floating type has turned `wanted` into infinity, NaN or its own largest value.
bool has_overflowed(double wanted, const ElementBytes& stored, ScalarType type) {
  const auto found = copy::read_element<double>({stored.data(), {}, {type}});
  return std::abs(wanted) > 1 && found != wanted && !(std::abs(found / wanted - 1) <= 0.5);
}

}  // namespace

FillValue::FillValue(py::handle given, const char* name)
    : number_(plain_number(given, name)), name_(name) {}

ElementBytes FillValue::as(ScalarType type, Locator locate) const {
  ElementBytes bytes{};
  if (PyLong_CheckExact(number_.ptr()) && PyObject_Not(number_.ptr()) == 1 &&
      type != ScalarType::Float8_e8m0fnu) {
    return bytes;
  }
  const auto where = [&](IntArrayRef) { return c10::str(name_, "= (for ", locate({}), ")"); };
  const auto refuse = [&](PyObject* error) {
    fail(error, "expected a value that ", dtype_name(type), " holds at ", where({}), ", but found ",
         std::string(py::repr(number_)), "; give another value, or another dtype");
  };
  const bool is_real = !PyComplex_Check(number_.ptr());
  if (PyFloat_Check(number_.ptr()) && c10::isIntegralType(type, /*includeBool=*/true)) {
    if (const double real = PyFloat_AS_DOUBLE(number_.ptr()); std::trunc(real) != real) {
      refuse(PyExc_ValueError);
    }
  }
  if (type == ScalarType::Bool && is_real && !number_.equal(py::int_(0)) &&
      !number_.equal(py::int_(1))) {
    refuse(PyExc_OverflowError);
  }
  NumberStore(type, Rules::Exact).store(number_, bytes.data(), where);
  if (c10::isFloatingType(type) && has_overflowed(PyFloat_AsDouble(number_.ptr()), bytes, type)) {
    refuse(PyExc_OverflowError);
  }
  return bytes;
}

bool FillValue::fits(ScalarType type) const {
  if (type != known_to_fit_) {
    try {
      std::ignore = as(type, locate_in_data);
    } catch (const py::error_already_set& error) {
      if (!is_recoverable(error)) {
        throw;
      }
      return false;
    }
    known_to_fit_ = type;
  }
  return true;
}

}  // namespace tde
