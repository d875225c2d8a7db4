// One row of a pyarrow column, as `column[i]` gives it. Such a scalar offers no Arrow protocol
// itself.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pyarrow_list_row(py::handle row, const Traits& traits, Attempt& attempt);
Reading read_pyarrow_extension_row(py::handle row, const Traits& traits, Attempt& attempt);

}  // namespace tde
