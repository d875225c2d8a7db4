// The Arrow PyCapsule interface: arrays, chunked arrays, record batches and tables.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// Says whether the caller can use a column of this type.
using TypeFilter = c10::function_ref<bool(const Column& type)>;

/// `offer` is Offer::ArrowArray or Offer::ArrowStream. A stream is read to its end, unless its type
/// is not wanted, in which case it is left unread.
std::optional<OwnedColumn> read_arrow(py::handle object, const Traits& traits, Offer offer,
                                      Refusal& refusal, TypeFilter is_wanted);

}  // namespace tde
