// Makes Columns of the parts that _columns.py takes from pandas and NumPy, and of Python objects.
#pragma once

#include "sources/reading.h"

namespace tde {

struct StoredColumn : OwnedColumn {
  bool is_scalar = false;  ///< It has no axis, and is described as one row.
};

/// `stored` is a _columns.Stored. Axes after the first become fixed lists.
StoredColumn column_of_stored(py::handle stored);

/// For an ndarray of numbers.
StoredColumn column_of_ndarray(py::handle array);

/// For a list or tuple of any objects, in which lists of one length are a further axis, or else for
/// one object.
StoredColumn column_of_objects(py::handle values);

}  // namespace tde
