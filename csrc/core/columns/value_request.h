// For most columns the stored numbers are all that a batch call needs. Three kinds mean something
// else, depending on what the call asks for, and their numbers are then written anew:
//
// - Decimals are stored as the nearest doubles, but must reach an integer dtype exactly.
// - pandas' NaN is a null if nulls have a fill, and else a value.
// - A dataset may round or widen its numbers as it makes a sample, which decides how a later cast
//   or a normalisation rounds them.
#pragma once

#include "core/columns/cursor.h"
#include "core/model/value_range.h"

namespace tde {

/// What a batch call is going to do with the values that it reads.
struct ValueRequest {
  std::optional<ScalarType> dtype{};        ///< That of the result, if the caller has named it.
  std::optional<ScalarType> float_dtype{};  ///< The same, for floating values only.
  bool fills_nulls = false;
  bool normalises = false;
  bool finds_categories = false;
};

/// Replaces the numbers of a column, or of each column of a table, where the request needs that.
/// It costs what the column's rows hold.
void meet_request(OwnedColumn& source, const ValueRequest& request, Locator locate);

/// Whether there is a NaN among real numbers that have one axis.
bool has_nan(const Block& numbers);

/// The exact value, as a Python int or Decimal, of a row of a leaf that holds_decimals().
py::object decimal_at(const Cursor& leaf, int64_t row);

/// The Python int that equals a decimal. Raises OverflowError if there is none that `type` could
/// hold.
py::object integer_of_decimal(py::handle decimal, ScalarType type, Locator locate);

}  // namespace tde
