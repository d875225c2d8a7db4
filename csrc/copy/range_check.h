// Finds a value that an integer type cannot take, without writing anything.
#pragma once

#include <optional>

#include "copy/range.h"
#include "copy/schedule.h"

namespace tde::copy {

/// The index of the first value outside `range`, in row-major order. `from` is of a real type.
std::optional<Dims> find_outside(IntArrayRef shape, const Input& from, const Range& range,
                                 Runner runner);

}  // namespace tde::copy
