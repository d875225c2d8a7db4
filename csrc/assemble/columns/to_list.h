// The rows of a column as Python objects, for the results that are not a copy of its numbers.
#pragma once

#include "core/columns/cursor.h"
#include "core/model/value_range.h"

namespace tde {

inline bool is_text(py::handle object) {
  return PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr());
}

/// The object for a row of a leaf that is not null. Raises ValueError for bad UTF-8, with the place
/// that `where` spells out. A decimal is exact, and a time is an int that knows its unit.
py::object object_at(const Cursor& leaf, int64_t row, c10::function_ref<std::string()> where);

/// How many entries the dictionary has that the rows are codes of, if they are so many that a table
/// of it all costs little. Else 0.
inline int64_t entries_worth_a_table(const Cursor& rows) {
  const bool are_codes = rows.column->form == Column::Form::Dictionary &&
                         !rows.column->is_selection && !rows.column->has_lists();
  const int64_t entries = are_codes ? rows.in_child(0, 0).stored().length : 0;
  return entries <= 4 * rows.count ? entries : 0;
}

/// A list with each row as a Python object, and nested lists for lists. A null stays None, unless
/// `nulls` is a string.
py::list list_of_column(const Column& column, py::handle nulls, Locator locate);

}  // namespace tde
