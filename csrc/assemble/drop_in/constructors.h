// What each of the five constructors does with each kind of source, to stand in for torch's own.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/convert/share_or_copy.h"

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
  /// Set for a rerouted call under install(read_only="share").
  bool shares_read_only = false;
};

/// torch's function object, which is a builtin except for Constructor::FromDLPack.
py::handle torch_builtin(Constructor constructor);

/// Knows nothing of torch-function modes: a default device must already be in `arguments`.
py::object construct(Constructor constructor, py::handle data, const Arguments& arguments);

}  // namespace tde
