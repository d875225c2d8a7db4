// Reads the pixels of a decoded image where they lie.
#pragma once

#include "image/work.h"
#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// `block` has two or three axes.
image::Pixels pixels_of(const Block& block, const std::byte* const* lines);

/// No value if the object is no array.
std::optional<ArrayView> view_image(py::handle image, const Traits& traits);

/// Raises TypeError unless it is an array of uint8 on the host.
ArrayView read_bytes(py::handle array);

struct ByteImage {
  image::Pixels pixels;
  bool has_fourth_byte;  ///< As Pillow's own memory has after each pixel of three bands.
  Owner owner;
};

/// From a PIL image that is loaded, or from an array of uint8 with two or three axes.
ByteImage read_byte_image(py::handle image);

}  // namespace tde
