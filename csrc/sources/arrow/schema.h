// Turns an untrusted Arrow schema into a Column that has no chunks yet.
#pragma once

#include "sources/arrow/abi.h"

namespace tde::arrow {

/// Times are read as the integers that they are stored as. A type that is not read becomes Opaque.
Column parse_schema(const Schema& schema);

}  // namespace tde::arrow
