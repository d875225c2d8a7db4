// The walk over one row of nested data, whose shape is already known.
//
// It checks every item against that shape, tells the context each dtype that it meets, and hands
// the values to a RowWriter, all in one pass. If an item needs a wider dtype than the writer's, the
// walk lets the writer go and finishes the row only to infer. The caller then writes again, with a
// new one.
//
// User code can run at almost any item, and can change any list. So a list's length and item
// pointer are fetched again after every step that might have run some, each item is held while it
// is visited, and queued copies are made before user code gets its turn.
#pragma once

#include "assemble/nested/row_writer.h"
#include "assemble/nested/walk_context.h"

namespace tde {

/// Checks the row's structure and notes its dtypes. No value is looked at.
void infer_row(WalkContext& context, py::handle row, IntArrayRef shape);

/// As infer_row(), and gives the values to `writer`, which has the context's present dtype. Returns
/// false if that dtype did not last the row. Either way, copies may be left in the writer's queue.
bool write_row(WalkContext& context, py::handle row, IntArrayRef shape, RowWriter& writer);

}  // namespace tde
