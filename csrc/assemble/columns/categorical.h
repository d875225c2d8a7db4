// Turns each value of a column into its position in the caller's list of categories.
#pragma once

#include "core/memory/placement.h"
#include "core/model/value_range.h"

namespace tde {

/// The result is int64, with a further axis for each level of lists. A value is listed if Python
/// finds it equal to an entry. Only the entries of a dictionary that some row picks are looked up.
at::Tensor assemble_categories(const Column& column, py::handle categories, py::handle nulls,
                               Locator locate, const PlaceOptions& place);

}  // namespace tde
