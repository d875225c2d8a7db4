// A number that the caller supplies for padding or for nulls. It must fit the result's dtype, and
// has a say in that only if it fills nulls and there are no values.
#pragma once

#include "core/model/value_range.h"
#include "sources/classify.h"

namespace tde {

class FillValue {
 public:
  /// `given` is any kind of single number, or None. `name` is that of the argument.
  FillValue(py::handle given, const char* name);

  [[nodiscard]] bool is_given() const { return !number_.is_none(); }
  /// An exact Python bool, int, float or complex.
  [[nodiscard]] py::handle number() const { return number_; }

  /// Which of those it is. It must be given.
  [[nodiscard]] Kind kind() const { return classify(number_).kind; }

  /// Raises OverflowError if the value is out of the type's range, and ValueError if an integer
  /// type would round it. `locate({})` names the data that it is for.
  [[nodiscard]] ElementBytes as(ScalarType type, Locator locate) const;
  [[nodiscard]] bool fits(ScalarType type) const;
  /// Raises unless it can stand for the null at `where`.
  void require_for_null(ScalarType type, const std::string& where) const {
    if (!is_given()) {
      refuse_null(where);
    }
    std::ignore = as(type, [&](IntArrayRef) { return where; });
  }

 private:
  py::object number_;
  const char* name_;
  mutable ScalarType known_to_fit_ = ScalarType::Undefined;
};

}  // namespace tde
