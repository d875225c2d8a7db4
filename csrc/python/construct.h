// The one entry point behind the five constructors and their operators.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/decision.h"

namespace tde {

enum class Constructor : uint8_t { Tensor, AsTensor, AsArray, FromDLPack, FromNumPy };

const char* name_of(Constructor constructor);

/// What the caller passed. Each constructor takes only some of these.
struct Arguments {
  std::optional<ScalarType> dtype;
  std::optional<c10::Device> device;
  std::optional<bool> copy;
  std::optional<bool> requires_grad;
  bool pin_memory = false;
};

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object construct(Constructor constructor, py::handle data, const Arguments& arguments);

}  // namespace tde
