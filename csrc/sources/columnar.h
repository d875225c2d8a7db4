// Reads an object as a Column, with its nulls, offsets and chunks as they are stored.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// Takes a column of Arrow or polars, or one of pandas that Arrow stores, if its rows are lists.
/// No value for any other object, which is left unread. Raises TypeError if the lists hold neither
/// numbers nor nulls. Timestamps, dates and durations count as integers, and decimals as doubles.
std::optional<OwnedColumn> read_list_column(py::handle object, const Traits& traits);

}  // namespace tde
