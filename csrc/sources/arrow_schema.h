// Turns an untrusted Arrow schema into a Column that has no chunks yet.
#pragma once

#include "sources/arrow_abi.h"

namespace tde::arrow {

/// Which types are read. The rest become Opaque.
enum class Types : uint8_t {
  Numeric,
  All,  ///< Also strings and decimals, and times as the integers that they are stored as.
};

Column parse_schema(const Schema& schema, Types types);

}  // namespace tde::arrow
