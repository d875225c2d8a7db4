#include "core/model/value_range.h"

#include "copy/engine.h"
#include "copy/range_check.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

constexpr const char* kPlaceOfNull = "_place_of_null";

py::object value_at(const Block& block, IntArrayRef index) {
  Input source{block.data, {}, block.element};
  for (size_t d = 0; d < index.size(); ++d) {
    source.data += index[d] * block.strides[d];
  }
  return python_number(source);
}

}  // namespace

py::object python_number(const Input& element) {
  const ScalarType type = element.element.type;
  if (c10::isComplexType(type)) {
    const auto value = copy::read_element<c10::complex<double>>(element);
    return steal_or_throw(PyComplex_FromDoubles(value.real(), value.imag()));
  }
  return c10::isFloatingType(type)    ? py::cast(copy::read_element<double>(element))
         : type == ScalarType::Bool   ? py::cast(copy::read_element<bool>(element))
         : type == ScalarType::UInt64 ? py::cast(copy::read_element<uint64_t>(element))
                                      : py::cast(copy::read_element<int64_t>(element));
}

copy::Range range_for(ScalarType to, Rules rules) {
  copy::Range range = copy::range_of(to);
  if (!is_exact(rules)) {
    range.lowest_real = static_cast<double>(range.lowest);
    if (!compat::truncates_before_range_check()) {
      range.highest_real = std::min(range.highest_real, static_cast<double>(range.highest));
    }
    if (range.lowest == 0 && to != ScalarType::UInt64) {
      range.lowest = -static_cast<int64_t>(range.highest);
    }
  }
  return range;
}

bool may_not_fit(ScalarType from, ScalarType to, Rules rules) {
  if (from == to) {
    return false;
  }
  if (c10::isComplexType(from)) {
    return !c10::isComplexType(to);
  }
  return is_integer(to) && !range_for(to, rules).covers(from);
}

void require_real(ScalarType from, ScalarType to, Rules rules, Locator locate) {
  if (!c10::isComplexType(from) || c10::isComplexType(to)) {
    return;
  }
  if (is_exact(rules) || is_integer(to)) {
    fail(PyExc_TypeError, "cannot store the complex values of ", locate({}), " as ", dtype_name(to),
         "; take .real or abs() first");
  }
  if (to != ScalarType::Bool) {
    TORCH_WARN("Storing complex values as ", dtype_name(to), " discards the imaginary part");
  }
}

void require_fit(const ArrayView& view, ScalarType to, Rules rules, Locator locate) {
  if (!may_not_fit(view.element.type, to, rules) || (!is_exact(rules) && view.empty())) {
    return;
  }
  require_real(view.element.type, to, rules, locate);
  const auto check = [&](const Block& block, int64_t row, int64_t column) {
    if (!is_integer(to) || !may_not_fit(block.element.type, to, rules)) {
      return;
    }
    auto index = copy::find_outside(block.shape, block.input(), range_for(to, rules), without_gil);
    if (!index) {
      return;
    }
    const py::object value = value_at(block, *index);
    if (row != 0) {
      index->front() += row;
    }
    if (block.ndim() < view.ndim()) {  // It is one column of a table.
      index->push_back(column);
    }
    raise_misfit(value, to, rules, locate(*index));
  };
  for_each_block(view, check);
}

void refuse_null(const std::string& where, const char* advice) {
  try {
    fail(PyExc_ValueError, "expected no missing values, but found a null at ", where, advice);
  } catch (const py::error_already_set& error) {
    error.value().attr(kPlaceOfNull) = py::bytes(where);
    throw;
  }
}

std::optional<std::string> place_of_null(const py::error_already_set& error) {
  const py::object place = py::getattr(error.value(), kPlaceOfNull, py::none());
  return place.is_none() ? std::nullopt : std::optional(place.cast<std::string>());
}

void raise_misfit(py::handle value, ScalarType to, Rules rules, const std::string& where) {
  int beyond_int64 = 0;
  std::string text;
  if (PyLong_Check(value.ptr())) {
    PyLong_AsLongLongAndOverflow(value.ptr(), &beyond_int64);
    const auto bits = value.attr("bit_length")().cast<int64_t>();
    text = bits > 256 ? c10::str("an integer of ", bits, " bits") : "";  // str() has a limit.
  }
  PyObject* type = PyExc_OverflowError;
  if (!is_exact(rules) && to != ScalarType::UInt64) {
    type = beyond_int64 != 0 ? PyExc_ValueError : PyExc_RuntimeError;
  }
  const copy::Range range = copy::range_of(to);
  fail(type, "expected a value that ", dtype_name(to), " holds without overflow (", range.lowest,
       " to ", range.highest, ") at ", where, ", but found ",
       text.empty() ? std::string(py::str(value)) : text);
}

}  // namespace tde
