// Element types: the names other libraries give them, and what two of them promote to.
#pragma once

#include <ATen/dlpack.h>
#include <c10/core/Device.h>

#include <optional>

#include "copy/element.h"

namespace tde {

/// From NumPy's kind letter (b, i, u, f, c) and a size in bytes. No value if torch has none.
std::optional<ScalarType> type_of_kind(char kind, int64_t size);

/// From any of NumPy's spellings of a number type, with no byte order: "f4", "f" or "float32".
std::optional<ScalarType> type_of_numpy_name(std::string_view name);

/// From one of the byte-order marks < > ! = @ |. Single bytes have no order.
Encoding encoding_of_order(char order, ScalarType type);

// DLPack's names, as ATen's DLConvertor gives them. Its header is slow to compile, so only core/
// includes it.
DLDataType dlpack_type(ScalarType type);
DLDevice dlpack_device(c10::Device device);
/// No value if torch has no such dtype.
std::optional<ScalarType> type_of_dlpack(DLDataType dtype);

/// torch's promotion, extended to the pairs it refuses (uint16 to uint64, and float8).
ScalarType promote(ScalarType a, ScalarType b);

/// NumPy's promotion, which widens where torch's would lose digits: int32 with float32 is float64.
ScalarType promote_columns(ScalarType a, ScalarType b);

}  // namespace tde
