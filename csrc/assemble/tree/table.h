// as_tensors() for columnar data: a table becomes a dict of its columns, and a column becomes a
// tensor, a list of strings or, for a struct, another dict.
#pragma once

#include "assemble/tree/field_options.h"
#include "sources/classify.h"
#include "sources/tables/stored_column.h"

namespace tde {

/// Takes a table or a column of Arrow, polars or pandas, or a NumPy array of records, dates,
/// strings or objects. Returns null for any other object. The caller has already dealt with a
/// function for the object's own key.
py::object convert_columnar(py::handle object, const Traits& traits, FieldOptions& fields);

/// The same for one column that has been read.
py::object convert_column(StoredColumn stored, FieldOptions& fields);

[[noreturn]] void refuse_table_of_categories(const FieldOptions& fields);

/// The int64 positions in `fields.categories()`, which is not null, of a list or tuple of values or
/// of a single value. None is a null.
py::object convert_categories(py::handle values, FieldOptions& fields);

}  // namespace tde
