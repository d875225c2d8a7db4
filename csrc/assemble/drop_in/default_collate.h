// collate(): default_collate's walk over a batch's structure, with its leaves stacked natively.
#pragma once

#include "runtime/interpreter.h"

namespace tde {

py::object collate(py::handle batch);

}  // namespace tde
