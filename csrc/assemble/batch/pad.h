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
  bool truncate = false;
  bool return_mask = false;
  py::handle nulls;
  std::optional<ScalarType> dtype;
  TransformArguments transform;
  PlaceOptions place;
};

/// The batch, and the mask if it was asked for.
std::pair<at::Tensor, at::Tensor> pad(py::handle rows, const PadArguments& arguments);

}  // namespace tde
