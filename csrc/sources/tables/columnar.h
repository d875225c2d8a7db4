// Reads an object as a Column, with its nulls, offsets and chunks as they are stored.
#pragma once

#include "sources/classify.h"
#include "sources/tables/stored_column.h"

namespace tde {

/// What as_tensors() finds in an object. At most one of the first four members is set.
struct Columnar {
  py::object members{};  ///< A list of (name, column) pairs, for a table or a struct column.
  py::object array{};    ///< An ndarray of numbers that has no nulls.
  std::optional<StoredColumn> column{};
  py::object rows{};            ///< A list of Python objects that are neither strings nor numbers.
  std::string time_unit{};      ///< Set beside `array` if NumPy stores it as times.
  bool nan_is_missing = false;  ///< Set beside `array`, as in Column.
};

/// Takes a table or a column of Arrow, polars or pandas, or an ndarray.
Columnar read_columnar(py::handle object, const Traits& traits, const ValueRequest& request = {});

/// The `array` of a Columnar as a column, with what that says of it.
StoredColumn column_of_array(const Columnar& read);

/// Whether a column has nulls alone, and no type that says what they stand for.
bool is_untyped(const StoredColumn& stored);

/// For a batch call: what read_columnar() finds, as one array with its nulls marked.
Reading read_as_columns(py::handle object, const Traits& traits, Attempt& attempt);
/// The same for a single time, decimal or record. Empty for any other object.
Reading read_as_scalar(py::handle object);

/// Whether `type` is an Arrow extension that may mean more than its storage, as only the object's
/// own __array__ can say.
bool may_mean_more(py::handle object, const Traits& traits, const Column& type, Rules rules);

}  // namespace tde
