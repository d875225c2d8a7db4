// PIL images, read from their own memory through Pillow's Arrow export. Their __array_interface__
// packs the pixels into new bytes, which costs more than all the rest of a conversion, so it serves
// only where the export would fail or would hold something else.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pillow(py::handle image, const Traits& traits, Attempt& attempt);

/// An image whose lines may lie anywhere, as those of a large one do, in several blocks.
struct PixelLines {
  ArrayView view;  ///< Its data is the first line, and its first stride is not to be relied on.
  const std::byte* const* lines;
};

/// For any object. No value unless it is a PIL image, already loaded, whose memory we recognise.
std::optional<PixelLines> read_pillow_lines(py::handle image, const Traits& traits);

}  // namespace tde
