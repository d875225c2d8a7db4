// The Arrow PyCapsule interface: arrays, chunked arrays, record batches and tables.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// `offer` is Offer::ArrowArray or Offer::ArrowStream. A stream is read to its end.
std::optional<ArrayView> read_arrow(py::handle object, Offer offer, Refusal& refusal);

}  // namespace tde
