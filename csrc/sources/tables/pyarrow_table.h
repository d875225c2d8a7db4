// A pyarrow Table in many short chunks. Exporting one column of one chunk costs as much as copying
// kilobytes, so pyarrow is asked to join such chunks first. Any other table is read as a stream.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pyarrow_table(py::handle table, const Traits& traits, Attempt& attempt);

}  // namespace tde
