// Reads what a Dataset is indexed with, by NumPy's rules for one axis.
#pragma once

#include "core/columns/selection.h"

namespace tde {

struct Indices {
  Selection rows;
  bool is_single = false;  ///< It was one integer, and so asks for a sample.
};

/// Takes an integer, a slice, or integers or a bool mask in a list or an array. Raises IndexError,
/// naming it, for an index that `length` rows do not have, and TypeError for what is no index.
Indices read_indices(py::handle index, int64_t length);

}  // namespace tde
