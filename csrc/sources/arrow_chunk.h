// Checks an untrusted Arrow array against its Column, and records it as one more chunk.
#pragma once

#include "sources/arrow_abi.h"

namespace tde::arrow {

/// The chunk points into the array's buffers. An array with no rows is checked and left out.
void append_chunk(Column& column, const Array& array);

}  // namespace tde::arrow
