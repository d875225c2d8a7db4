// Turns a column whose lists are of one length into plain numbers, one after another.
#pragma once

#include <c10/core/Allocator.h>

#include "core/columns/cursor.h"

namespace tde {

struct Measurement {
  int64_t nulls = 0;  ///< That the rows use. For a table, only its own null rows count.
  /// The first two different lengths that the lists of one level were found to have.
  std::optional<std::pair<int64_t, int64_t>> ragged{};
};

/// Also notes the width of each level of lists in the column.
Measurement measure(Column& column);

/// Whether any level of the column is_indirect().
bool needs_decoding(const Column& column);

/// How many numbers flatten() gives. Raises ValueError if their size overflows.
int64_t flattened_count(const Column& column);

/// Replaces a measured column that is not ragged by one of fixed lists over plain numbers, which it
/// writes to the memory returned. The chunks are kept if `keeps_chunks`, and else joined into one.
/// A null becomes 0, and sets its byte of `marks`. Those are `mark_step` apart, in stored order.
c10::DataPtr flatten(Column& column, bool keeps_chunks, std::byte* marks = nullptr,
                     int64_t mark_step = 1);

}  // namespace tde
