// pandas is read through __array__, because its Arrow export turns NaN into null and the index into
// a column. But __array__ turns NA into NaN and mixed columns into objects, so nulls are counted
// first, and mixed columns are read from where they lie.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pandas(py::handle object, const Traits& traits, Attempt& attempt);

/// The ChunkedArray behind a column whose dtype is an ArrowDtype, and else null.
py::object arrow_storage_of_pandas(py::handle column);

}  // namespace tde
