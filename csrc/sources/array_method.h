// __array__, and what pandas needs on top of it.
#pragma once

#include "sources/reading.h"

namespace tde {

/// Calls __array__ once.
Reading read_array_method(py::handle object, Refusal& refusal);

/// pandas is read through __array__, because its Arrow export turns NaN into null and the index
/// into a column. But __array__ turns NA into NaN and mixed columns into objects, so nulls are
/// counted first, and mixed columns are read one by one.
Reading read_pandas(py::handle object, Refusal& refusal);

}  // namespace tde
