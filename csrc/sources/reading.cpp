#include "sources/reading.h"

namespace tde {

std::nullopt_t Refusal::declined() {
  py::error_already_set error;
  if (!is_recoverable(error)) {
    throw py::error_already_set(error);
  }
  if (!first_) {
    first_ = std::move(error);
  }
  return std::nullopt;
}

std::nullopt_t Refusal::unsupported(const std::string& type, const std::string& advice) {
  unsupported_ = c10::str("torch has no dtype for ", type, "; ", advice);
  return std::nullopt;
}

void Refusal::raise() {
  if (first_ && !is_final()) {
    throw py::error_already_set(*first_);
  }
  raise_message(PyExc_TypeError, unsupported_, first_ ? &*first_ : nullptr);
}

void require_one_unit(std::string& seen, const std::string& unit, Locator locate) {
  if (seen.empty()) {
    seen = unit;
  } else if (!unit.empty() && unit != seen) {
    fail(PyExc_ValueError, "expected the times in ", locate({}), " to have one unit, but found '",
         seen, "' and '", unit, "'; convert them to one first");
  }
}

void raise_nulls(int64_t count, const std::string& column) {
  fail(PyExc_ValueError, "expected no missing values, but found ", count,
       count == 1 ? " null" : " nulls", column.empty() ? "" : " in column " + column,
       "; fill or drop them first, or call as_tensors() with nulls=");
}

}  // namespace tde
