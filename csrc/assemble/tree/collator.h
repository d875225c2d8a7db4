// What a Collator does with one batch: it turns samples into columns, and converts those as
// as_tensors() does.
#pragma once

#include "assemble/tree/field_options.h"

namespace tde {

/// `column` is a list of what each sample has at the key that `fields` has reached. No other code
/// holds it.
py::object convert_samples(py::handle column, FieldOptions& fields);

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object collate_batch(py::handle batch, const TreeArguments& arguments);

}  // namespace tde
