// copy_into(): any source into a caller's buffer. Everything is checked before anything is written.
#pragma once

#include "runtime/interpreter.h"

namespace tde {

void copy_into(py::handle destination, py::handle source);

}  // namespace tde
