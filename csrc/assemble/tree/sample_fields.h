// Lines up the fields of samples that are containers, as one column for each.
#pragma once

#include "assemble/tree/container.h"
#include "assemble/tree/field_options.h"

namespace tde {

/// A container like `first`, which is one of `samples`, with the result of
/// `convert` for a new list of each field's values. A sample that is None has a null in each field.
py::object gather_fields(const py::list& samples, py::handle first, FieldOptions& fields,
                         c10::function_ref<py::object(py::handle)> convert);

}  // namespace tde
