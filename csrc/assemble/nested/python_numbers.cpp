#include "assemble/nested/python_numbers.h"

#include <c10/util/TypeCast.h>

#include "copy/conversion.h"
#include "core/columns/value_request.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// `object` is an int. False if it needs more than 64 bits.
inline bool read_int(PyObject* object, int64_t& value) {
  if (compat::read_small_int(object, value)) {
    return true;
  }
  int overflow = 0;
  value = PyLong_AsLongLongAndOverflow(object, &overflow);
  return overflow == 0;
}

template <class T>
int64_t store_run(PyObject* const* items, int64_t count, KindSet kinds, std::byte* out,
                  int64_t step, copy::Range range) {
  constexpr bool checked = std::is_integral_v<T> && !std::is_same_v<T, bool>;
  const auto if_wanted = [kinds](Kind kind, PyTypeObject* type) {
    return (kinds & kind_bit(kind)) != 0 ? type : nullptr;
  };
  const PyTypeObject* floats = if_wanted(Kind::Float, &PyFloat_Type);
  const PyTypeObject* ints = if_wanted(Kind::Int, &PyLong_Type);
  const PyTypeObject* bools = if_wanted(Kind::Bool, &PyBool_Type);
  using Through = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  constexpr int64_t kBeyondSmall = int64_t{1} << 31;
  const int64_t lowest = checked ? std::max(range.lowest, -kBeyondSmall) : -kBeyondSmall;
  const uint64_t span =
      (checked ? std::min<uint64_t>(range.highest, kBeyondSmall) : kBeyondSmall) - lowest;
  int64_t i = 0;
  // Floats, and the small ints that token lists consist of, each have a loop with no call in it.
  while (i < count) {
    const int64_t start = i;
    for (; i < count && Py_TYPE(items[i]) == floats; ++i, out += step) {
      const double real = PyFloat_AS_DOUBLE(items[i]);
      if (checked && !range.holds(real)) {
        return i;
      }
      store(out, c10::convert<T>(real));
    }
    for (int64_t small = 0;
         i < count && Py_TYPE(items[i]) == ints && compat::read_small_int(items[i], small) &&
         static_cast<uint64_t>(small - lowest) <= span;
         ++i, out += step) {
      store(out, c10::convert<T>(static_cast<Through>(small)));
    }
    if (i == start) {
      int64_t integer = 0;
      if ((Py_TYPE(items[i]) != ints && Py_TYPE(items[i]) != bools) ||
          !read_int(items[i], integer) || (checked && !range.holds(integer))) {
        return i;
      }
      store(out, c10::convert<T>(static_cast<Through>(integer)));
      ++i;
      out += step;
    }
  }
  return count;
}

}  // namespace

int64_t count_run(PyObject* const* items, int64_t count, KindSet kinds) {
  const auto* end = std::find_if_not(items, items + count, [kinds](PyObject* item) {
    return (PyFloat_CheckExact(item) && (kinds & kind_bit(Kind::Float)) != 0) ||
           (PyLong_CheckExact(item) && (kinds & kind_bit(Kind::Int)) != 0) ||
           (PyBool_Check(item) && (kinds & kind_bit(Kind::Bool)) != 0);
  });
  return end - items;
}

NumberStore::NumberStore(ScalarType type, Rules rules)
    : type_(type),
      rules_(rules),
      range_(is_integer(type) ? range_for(type, rules) : copy::Range{}),
      run_(visit_number_type(
          type, []<class T>(std::type_identity<T>) -> Run { return tde::store_run<T>; })) {}

template <class T>
void NumberStore::put(T value, std::byte* out) const {
  const copy::Conversion convert({c10::CppTypeToScalarType<T>::value}, type_);
  convert(out, reinterpret_cast<const std::byte*>(&value), 1);
}

void NumberStore::store_integer(py::handle number, std::byte* out, Locator locate) const {
  if (PyFloat_Check(number.ptr())) {
    const double real = PyFloat_AS_DOUBLE(number.ptr());
    if (type_ != ScalarType::Bool && !range_.holds(real)) {
      raise_misfit(py::float_(real), type_, rules_, locate({}));
    }
    return put(real, out);
  }
  if (type_ == ScalarType::Bool && PyComplex_Check(number.ptr())) {
    const Py_complex value = PyComplex_AsCComplex(number.ptr());
    return put(value.real != 0 || value.imag != 0, out);
  }
  static Imported decimal_class("decimal", "Decimal");
  if (PyIndex_Check(number.ptr()) == 0) {
    if (is_exact(rules_) && py::isinstance(number, decimal_class.get())) {
      return store_integer(integer_of_decimal(number, type_, locate), out, locate);
    }
    fail(PyExc_TypeError, "expected an integer or a float for ", dtype_name(type_), " at ",
         locate({}), ", but found ", type_name(number));
  }
  const py::object integer = steal_or_throw(PyNumber_Index(number.ptr()));
  int64_t value = 0;
  const bool fits_int64 = read_int(integer.ptr(), value);
  if (type_ == ScalarType::Bool) {
    return put(!fits_int64 || value != 0, out);
  }
  if (fits_int64 && range_.holds(value)) {
    return put(value, out);
  }
  if (type_ == ScalarType::UInt64) {
    const uint64_t large = PyLong_AsUnsignedLongLong(integer.ptr());
    if (PyErr_Occurred() == nullptr) {
      return put(large, out);
    }
    PyErr_Clear();
  }
  raise_misfit(integer, type_, rules_, locate({}));
}

void NumberStore::store(py::handle number, std::byte* out, Locator locate) const {
  if (run_ == nullptr) {
    fail(PyExc_RuntimeError, "cannot store Python numbers as ", dtype_name(type_));
  }
  const bool wants_complex = c10::isComplexType(type_);
  const bool is_complex = PyComplex_Check(number.ptr());
  if (is_complex && !wants_complex && (type_ != ScalarType::Bool || is_exact(rules_))) {
    fail(PyExc_TypeError, "expected a real number for ", dtype_name(type_), " at ", locate({}),
         ", but found ", type_name(number));
  }
  if (c10::isIntegralType(type_, /*includeBool=*/true)) {
    return store_integer(number, out, locate);
  }
  const Py_complex value = wants_complex ? PyComplex_AsCComplex(number.ptr())
                                         : Py_complex{PyFloat_AsDouble(number.ptr()), 0};
  if (PyErr_Occurred() != nullptr) {
    py::error_already_set error;
    const bool too_large = PyLong_CheckExact(number.ptr()) && error.matches(PyExc_OverflowError);
    if (too_large || (error.matches(PyExc_TypeError) && PyNumber_Check(number.ptr()) == 0)) {
      raise_message(error.type().ptr(),
                    c10::str("expected a number for ", dtype_name(type_), " at ", locate({}),
                             ", but found ", too_large ? "too large an " : "", type_name(number)),
                    &error);
    }
    throw py::error_already_set(error);
  }
  wants_complex ? put(c10::complex<double>(value.real, value.imag), out) : put(value.real, out);
}

}  // namespace tde
