// Checked ways into the buffers of an untrusted Arrow array. Each costs the same however large the
// array is, or else what the rows that it is asked for hold. An entry's position includes the
// array's offset, and a row's does not.
#pragma once

#include "sources/arrow/abi.h"

namespace tde::arrow {

/// Some consecutive rows of an array.
struct Stretch {
  int64_t start = 0;
  int64_t count = 0;

  [[nodiscard]] int64_t end() const { return start + count; }
};

const std::byte* buffer(const Array& array, int64_t index);

/// Raises unless the array has the rows [start, start + count).
void require_rows(const Array& array, int64_t start, int64_t count);

/// The byte that holds the validity bit of entry `first`, or null if there can be no nulls. The
/// producer's null_count says no more than that: it may be unknown, or count rows outside a slice.
const std::byte* validity_from(const Array& array, int64_t first);

/// The address of entry `first` of an array's numbers, offsets or codes, of which `count` are used.
const std::byte* data_from(const Column& column, const Array& array, int64_t first, int64_t count,
                           int64_t index = 1);

/// The bytes of an array of Strings, which are to be read up to `end`.
const std::byte* heap_of(const Column& strings, const Array& array, int64_t end);

/// The runs that cover some entries, of which there is at least one. Their ends increase, and each
/// has a value.
Stretch runs_over(const Column& runs, const Array& array, Stretch entries);

}  // namespace tde::arrow
