// Follows a Column's lists, dictionaries and runs down to the numbers that its rows really use.
#pragma once

#include <c10/core/Allocator.h>

#include "core/model/column.h"

namespace tde {

/// Returns how many nulls the rows use, and notes the width of each level of lists. Raises
/// ValueError if those are ragged. For a table, only its own null rows are counted.
int64_t measure(Column& column);

/// Whether any level of the column is_indirect().
bool needs_decoding(const Column& column);

/// Replaces a measured column that has no nulls by one of fixed lists over plain numbers, which it
/// writes to the memory returned. The chunks are kept if `keep_chunks`, and else joined into one.
c10::DataPtr decode(Column& column, bool keep_chunks);

}  // namespace tde
