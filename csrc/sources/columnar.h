// Reads an object as a Column, with its nulls, offsets and chunks as they are stored.
#pragma once

#include "sources/classify.h"
#include "sources/stored_column.h"

namespace tde {

/// What as_tensors() finds in an object. At most one member is set.
struct Columnar {
  py::object members{};  ///< A list of (name, column) pairs, for a table or a struct column.
  py::object array{};    ///< An ndarray of numbers that has no nulls.
  std::optional<StoredColumn> column{};
  py::object rows{};  ///< A list of Python objects that are neither strings nor numbers.
};

/// Takes a table or a column of Arrow, polars or pandas, or an ndarray.
Columnar read_columnar(py::handle object, const Traits& traits);

}  // namespace tde
