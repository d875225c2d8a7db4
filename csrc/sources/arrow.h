// The Arrow PyCapsule interface: arrays, chunked arrays, record batches and tables.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// Says whether the caller can use a column of this type, and if not, tells `refusal` why.
using TypeFilter = bool (*)(const Column& type, Refusal& refusal);

/// `offer` is Offer::ArrowArray or Offer::ArrowStream. A stream is read to its end, unless its type
/// is not wanted, in which case it is left unread.
std::optional<OwnedColumn> read_arrow(py::handle object, Offer offer, Refusal& refusal,
                                      TypeFilter is_wanted);

}  // namespace tde
