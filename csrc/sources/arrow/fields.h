// Splits an Arrow table or struct column into one object for each field, which exports that field
// again through the PyCapsule interface. No value is copied, and a field may be of any type.
#pragma once

#include "sources/arrow/import.h"

namespace tde {

/// Returns a list of (name, column) pairs. A null row of the struct is a null in each column. If
/// the struct lies under lists or codes, so does each field.
py::list split_arrow_struct(ArrowImport table);

/// A list with an array, or None, for each row of Arrow's variable_shape_tensor.
py::object rows_of_tensors(ArrowImport column);

}  // namespace tde
