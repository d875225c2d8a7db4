// Calls the function that `fields` has for a key. If it is stack, pad or pack, bare or in a
// partial, the key's nulls, categories and precedent reach it.
#pragma once

#include "assemble/tree/field_options.h"

namespace tde {

bool is_batch_call(py::handle function);

py::object call_field_function(py::handle function, py::handle column, FieldOptions& fields);

}  // namespace tde
