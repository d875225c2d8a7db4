// __array_interface__ and __cuda_array_interface__, which share the layout of their dict.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// `offer` is Offer::ArrayInterface or Offer::CudaArrayInterface.
std::optional<ArrayView> read_array_interface(py::handle object, Offer offer, Attempt& attempt);

}  // namespace tde
