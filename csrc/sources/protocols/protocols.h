// Tries an object's protocols in their fixed order, as its library's rules allow.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// For any object but a tensor. If the result is empty, `attempt` has the reasons, if there are
/// any.
Reading read_array(py::handle object, const Traits& traits, Attempt& attempt);

/// As read_array(), with DLPack as the only protocol.
std::optional<ArrayView> read_by_dlpack(py::handle object, const Traits& traits, Attempt& attempt);

/// The order that read_array() follows for a library with no reader of its own.
Reading try_protocols(py::handle object, const Traits& traits, Attempt& attempt);

}  // namespace tde
