// stack(): samples of one shape become a contiguous batch, permuted, normalised and converted in
// the one pass that copies them.
#pragma once

#include "assemble/batch/sample_transform.h"

namespace tde {

struct StackArguments {
  std::optional<ScalarType> dtype;
  py::handle nulls;  ///< May be None.
  TransformArguments transform;
  py::handle out;  ///< May be None.
  PlaceOptions place;
};

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object stack(py::handle arrays, const StackArguments& arguments);

}  // namespace tde
