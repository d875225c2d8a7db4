// The values that an integer type holds.
#pragma once

#include "copy/element.h"

namespace tde::copy {

/// Inclusive bounds, for integer values and for floating ones. NaN is outside every range.
struct Range {
  int64_t lowest;
  uint64_t highest;
  double lowest_real;
  double highest_real;

  [[nodiscard]] bool holds(int64_t value) const {
    return value >= lowest && (value < 0 || static_cast<uint64_t>(value) <= highest);
  }
  [[nodiscard]] bool holds(double value) const {
    return value >= lowest_real && value <= highest_real;
  }
  /// Whether no value of a real `type` can be outside.
  [[nodiscard]] bool covers(ScalarType type) const;
};

/// The values that an integer `type` holds once they are truncated toward zero.
Range range_of(ScalarType type);

}  // namespace tde::copy
