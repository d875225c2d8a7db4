// pad(): rows of different lengths become one rectangular batch.
//
// It knows nothing of torch-function modes: a default device must already be in `place`.
#pragma once

#include "assemble/batch/sample_transform.h"

namespace tde {

/// The handles are as the caller passed them.
struct PadArguments {
  py::handle dim;
  py::handle value;
  std::string_view side;
  py::handle length;
  py::handle multiple_of;
  py::handle truncate;
  bool return_mask = false;
  py::handle nulls;
  std::optional<ScalarType> dtype;
  TransformArguments transform;
  PlaceOptions place;
};

/// The batch, or a tuple of it and the mask if that was asked for.
py::object pad(py::handle rows, const PadArguments& arguments);

}  // namespace tde
