// Splits an Arrow table or struct column into one object for each field, which exports that field
// again through the PyCapsule interface. No value is copied, and a field may be of any type.
#pragma once

#include "sources/arrow.h"

namespace tde {

/// Returns a list of (name, column) pairs. A null row of the struct is a null in each column.
py::list split_arrow_struct(ArrowImport table);

}  // namespace tde
