// The rows of a Column one at a time, for the results that are not a copy of its numbers.
#pragma once

#include <string_view>

#include "assemble/tree/field_options.h"

namespace tde {

/// Some consecutive rows of one chunk of a column.
struct Cells {
  const Column& column;
  size_t index;  ///< Of the chunk.
  int64_t first;
  int64_t count;

  [[nodiscard]] const Chunk& chunk() const { return column.chunks[index]; }
  [[nodiscard]] int64_t end() const { return first + count; }
  /// The rows of the first child that a row of lists, codes or runs stands for. It is not null.
  [[nodiscard]] Cells inside(int64_t row) const;
  /// Whether inside() gives the items of a list, and not the one value that a row picks.
  [[nodiscard]] bool are_lists() const {
    return column.is_list() || column.form == Column::Form::ListView;
  }
  /// Whether a row is null at this level.
  [[nodiscard]] bool is_null(int64_t row) const;
  /// The bytes of a string, or those that store a number. The row is not null.
  [[nodiscard]] std::string_view bytes(int64_t row) const;
  /// The Python object for a row of a leaf that is not null. Raises ValueError for bad UTF-8, with
  /// the place that `where` spells out.
  [[nodiscard]] py::object object(int64_t row, c10::function_ref<std::string()> where) const;
  /// Whether they are codes, and so many that a table of the whole dictionary costs little.
  [[nodiscard]] bool repay_a_table() const {
    return column.form == Column::Form::Dictionary && !column.has_lists() &&
           column.children.front().chunks[index].length <= 4 * count;
  }
};

inline bool is_text(py::handle object) {
  return PyUnicode_Check(object.ptr()) || PyBytes_Check(object.ptr());
}

/// A list with each row as a Python object, and nested lists for lists. A null stays None, unless
/// `nulls` is a string.
py::list list_of_column(const Column& column, py::handle nulls, const FieldOptions& fields);

}  // namespace tde
