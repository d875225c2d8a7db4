// as_tensors(): a tree of containers is kept, and its leaves become tensors.
#pragma once

#include "assemble/tree/field_options.h"

namespace tde {

/// Converts what lies at the key that `fields` has reached, with that key's function if it has one.
py::object convert_tree(py::handle node, FieldOptions& fields);

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object as_tensors(py::handle data, const TreeArguments& arguments);

}  // namespace tde
