// Replaces the leaves of a tree of containers, and leaves its structure as it is.
#pragma once

#include "assemble/tree/key_path.h"

namespace tde {

enum class Opening : uint8_t {
  EveryContainer,
  /// A dataclass, and a mapping with a `to` method, are leaves, as they may move themselves.
  ForMoving,
};

/// The same tree with `convert(leaf)` for each leaf, other than None, text and Python's numbers. A
/// container is made anew only if something in it has changed, as not every class can be.
py::object map_leaves(py::handle node, KeyPath& path, Opening opening,
                      c10::function_ref<py::object(py::handle)> convert);

}  // namespace tde
