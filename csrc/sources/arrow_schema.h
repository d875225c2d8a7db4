// Turns an untrusted Arrow schema into a Column that has no chunks yet.
#pragma once

#include "sources/arrow_abi.h"

namespace tde::arrow {

Column parse_schema(const Schema& schema);

}  // namespace tde::arrow
