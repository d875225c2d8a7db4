// The DLPack consumer: the C exchange API, __dlpack__ in its old and new forms, and bare capsules.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"
#include "torch_dlpack_ext/managed_tensor.h"

namespace tde {

constexpr const char* kLegacyCapsule = "dltensor";
constexpr const char* kVersionedCapsule = "dltensor_versioned";

/// Asks `producer` for its array, ready for use on torch's current stream.
std::optional<ArrayView> read_dlpack(py::handle producer, const Traits& traits, Attempt& attempt);

/// Consumes a bare capsule.
ArrayView read_capsule(py::handle capsule);

/// Describes a bare capsule and leaves it usable. The view owns nothing.
ArrayView peek_capsule(py::handle capsule);

/// Takes the tensor out of a capsule, and marks the capsule used.
torch_dlpack_ext::ManagedTensor take_from_capsule(py::handle capsule);

}  // namespace tde
