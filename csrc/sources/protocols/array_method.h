// The __array__ method.
#pragma once

#include "sources/reading.h"

namespace tde {

/// Calls __array__ once. An array with masked entries is returned as `items`, because its memory
/// holds fill values in their place. For a batch call, so is one of times or records.
Reading read_array_method(py::handle object, Attempt& attempt);

}  // namespace tde
