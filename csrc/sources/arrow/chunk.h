// Checks an untrusted Arrow array against its Column, and records it as one more chunk.
#pragma once

#include "sources/arrow/gather.h"

namespace tde::arrow {

/// The chunk points into the array's buffers, or into `arena`. Only what its rows use is sure to be
/// checked, and what is not checked is no part of the chunk. An array with no rows is left out.
void append_chunk(Column& column, const Array& array, Arena& arena);

}  // namespace tde::arrow
