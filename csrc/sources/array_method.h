// The __array__ method.
#pragma once

#include "sources/reading.h"

namespace tde {

/// Calls __array__ once.
Reading read_array_method(py::handle object, Refusal& refusal);

}  // namespace tde
