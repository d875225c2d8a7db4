// A Dataset as a tree: as one batch for as_tensors() and a Collator, or as its samples.
#pragma once

#include "assemble/tree/field_options.h"
#include "sources/dataset/dataset.h"

namespace tde {

/// The caller has already dealt with a function for the Dataset's own key.
py::object convert_dataset(const Dataset& dataset, FieldOptions& fields);

/// Those of a wrapped dataset are what it gives itself. Any other has the source's structure, with
/// tensors of its own for its numbers. If it `keeps_digits`, Python's floats are then float64, and
/// else of the dtype that a batch would have.
py::list samples_of(const Dataset& dataset, bool keeps_digits = true);

/// The picked rows of an array of any rank, as a column to look up in a list of categories.
OwnedColumn column_of_picks(PickedArray array, Locator locate);

}  // namespace tde
