// Share or copy: the one decision that the constructors act on and describe() reports.
#pragma once

#include <c10/core/Device.h>

#include "core/array_view.h"

namespace tde {

enum class CopyMode : uint8_t { IfNeeded, Always, Never };

struct Request {
  std::optional<ScalarType> dtype;
  std::optional<c10::Device> device;
  CopyMode copy = CopyMode::IfNeeded;
  bool pin_memory = false;
};

enum class Action : uint8_t {
  Share,
  ShareUntilWritten,
  ShareUnprotected,  ///< Read-only, but too large to copy on a whim, or promised never to be
                     ///< copied.
  Adopt,             ///< The memory is exclusive, and already what a copy would be.
  Copy,
};

struct Decision {
  Action action;
  const char* copy_reason = nullptr;  ///< Null if the tensor will see the source's own memory.
};

/// The reason given for a list, and for whatever else torch reads item by item.
constexpr const char* kSequenceReason = "torch reads it as a sequence, and copies every sequence";

Decision decide(const ArrayView& view, const Request& request);

/// Why no tensor can describe the view's memory as it lies, or null if one can.
const char* layout_obstacle(const ArrayView& view);

/// The device of the tensor that shares `view`.
c10::Device device_of(const ArrayView& view);

/// Whether a tensor on `actual` satisfies a request for `wanted`, which may have no index.
bool satisfies(c10::Device actual, c10::Device wanted);

}  // namespace tde
