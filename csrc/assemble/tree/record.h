// Tells samples that are records, as [image, label] is, from samples that are rows of one array.
#pragma once

#include "assemble/nested/precedent.h"

namespace tde {

/// Whether the lists among `samples` have items of different natures, or arrays of different dtypes
/// or ranks. The order of the samples has no say. The precedent may be null.
bool are_records(const py::list& samples, const Precedent* precedent);

}  // namespace tde
