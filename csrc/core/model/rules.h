// The one choice of whose rules a conversion follows. Range checks, rounding, inferred dtypes and
// the types of errors all derive from it.
#pragma once

#include <cstdint>

namespace tde {

enum class Rules : uint8_t {
  /// Tensor.to's, which torch applies to an array that it takes whole. No value is checked.
  Cast,
  /// torch.tensor's for the items of a sequence. Each is checked, but a negative integer wraps into
  /// an unsigned type if its magnitude fits, and a complex array loses its imaginary part with a
  /// warning. assemble/nested/array_or_sequence.h and assemble/nested/shape_check.h have its quirks
  /// of dtype and shape.
  Items,
  /// torch.stack's, in which each array keeps its own shape and dtype. Values are checked as Items.
  Stack,
  /// The plain meaning, with no quirks. A value that an integer type cannot hold is an
  /// OverflowError, and complex into real is a TypeError.
  Exact,
  /// Exact, and as the batch calls read: times count as integers, decimals as doubles and records
  /// as a table, and nulls are marked and not refused. Each row is an item of the batch.
  Batch,
};

constexpr bool is_exact(Rules rules) {
  return rules == Rules::Exact || rules == Rules::Batch;
}

/// Whether a tensor of one element may stand where a number is expected. In a batch it is a row.
constexpr bool takes_tensor_as_number(Rules rules) {
  return rules == Rules::Items || rules == Rules::Exact;
}

/// torch turns each item of a sequence into a Python float before it stores it, so a large integer
/// is rounded twice there, and once in an array.
constexpr bool rounds_through_double(Rules rules) {
  return rules == Rules::Items;
}

}  // namespace tde
