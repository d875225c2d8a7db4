// as_tensors(): a tree of containers is kept, and its leaves become tensors.
#pragma once

#include "assemble/tree/field_options.h"
#include "assemble/tree/leaf_kind.h"

namespace tde {

/// Converts what lies at the key that `fields` has reached, with that key's function if it has one.
py::object convert_tree(py::handle node, FieldOptions& fields);

/// One tensor of a list of numbers or arrays, or else the list itself if its `kind` is Objects.
py::object convert_values(py::handle list, LeafKind kind, FieldOptions& fields);

/// If the caller's keys reach into nested lists of mappings, a dict that has those lists for each
/// key of theirs. Else null.
py::object fields_in_lists(py::handle list, FieldOptions& fields);

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object as_tensors(py::handle data, const TreeArguments& arguments);

}  // namespace tde
