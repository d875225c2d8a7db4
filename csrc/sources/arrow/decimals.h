// Arrow's decimals, as the doubles that are nearest to them.
#pragma once

#include <c10/core/Allocator.h>

#include "core/model/column.h"

namespace tde {

/// Turns a column of Decimals into one of Numbers with the same chunks and nulls. Its values lie in
/// the memory returned, and its heaps still lead to the decimals.
c10::DataPtr convert_decimals(Column& column);

}  // namespace tde
