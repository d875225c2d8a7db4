// Makes Columns of the parts that the adapters take from pandas and NumPy, and of Python objects.
#pragma once

#include "sources/reading.h"

namespace tde {

struct StoredColumn : OwnedColumn {
  bool is_scalar = false;  ///< It has no axis, and is described as one row.
};

/// Makes a fixed list of each axis of `shape` after the first. `column` has the values in one
/// chunk.
Column wrap_in_lists(Column column, IntArrayRef shape);

/// `stored` is the Python class Stored. Axes after the first become fixed lists.
StoredColumn column_of_stored(py::handle stored);

/// `blocks` is the Python class Blocks. Neighbouring rows of a block become one child of the table,
/// so a wide frame costs little more than a narrow one.
OwnedColumn table_of_blocks(py::handle blocks);

/// For a list or tuple of any objects, in which lists of one length are a further axis, or else for
/// one object.
StoredColumn column_of_objects(py::handle values);

}  // namespace tde
