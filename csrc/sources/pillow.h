// PIL images, read from their own memory through Pillow's Arrow export. Their __array_interface__
// packs the pixels into new bytes, which costs more than all the rest of a conversion, so it serves
// only where the export would fail or would hold something else.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pillow(py::handle image, const Traits& traits, Attempt& attempt);

}  // namespace tde
