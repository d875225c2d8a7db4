// The buffer protocol.
#pragma once

#include "sources/reading.h"

namespace tde {

/// The export is held as long as the view or its tensor, so the object cannot resize or close.
std::optional<ArrayView> read_buffer(py::handle object, Refusal& refusal);

/// The object's bytes as one contiguous run of uint8.
std::optional<ArrayView> read_bytes(py::handle object, Refusal& refusal);

/// The bytes of a buffer that does not hold numbers, such as a ctypes Structure. Else no value.
std::optional<ArrayView> read_record_bytes(py::handle object);

/// Whether `view`, read from `object`, is untyped bytes and not an array of small integers.
bool is_raw_bytes(py::handle object, const ArrayView& view);

/// Makes a view of raw bytes one of `type`. Raises ValueError if the length does not divide.
void reinterpret(ArrayView& view, ScalarType type);

}  // namespace tde
