// What default_collate makes of the samples of TensorDatasets, gathered whole.
#pragma once

#include "runtime/interpreter.h"

namespace tde {

/// `pieces` is a list of (tensors, rows, places): a dataset's tuple of tensors, a list of its rows,
/// and a list of where those go in the batch, or None if it is the only piece. The result is a list
/// with a tensor for each position in the tuples. It is None unless the tensors are plain and agree
/// from piece to piece, and the rows are ints in range, as then only torch can say what happens.
py::object gather_tensors(py::handle pieces);

/// `[list[row] for row in rows]`, or None unless both are lists, and the rows are ints in range.
py::object take_items(py::handle list, py::handle rows);

/// Sorts `rows` of a ConcatDataset, whose parts end at `ends`, into a list of (part, rows, places).
/// None unless they are ints from 0 up to the last end.
py::object split_rows(py::handle ends, py::handle rows, py::handle places);

}  // namespace tde
