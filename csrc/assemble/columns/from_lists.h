// The column that nested rows of Python objects stand for.
#pragma once

#include "core/model/value_range.h"

namespace tde {

/// The rows may differ in length, and may be lists, arrays or columns. A tuple is a row at the
/// first two levels, and a value below them. Raises ValueError unless all the values are equally
/// deep.
OwnedColumn column_of_lists(py::handle rows, Locator locate);

}  // namespace tde
