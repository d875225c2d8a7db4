// Describes, as a Column, the tensors that _dataset/packing.py has packed Python objects into.
#pragma once

#include "core/model/column.h"
#include "runtime/interpreter.h"

namespace tde {

/// `packed` is the Python class Level. The Column is to be used at once and not kept, because torch
/// moves a tensor's values when it sends them to another process.
Column column_of_packed(py::handle packed);

}  // namespace tde
