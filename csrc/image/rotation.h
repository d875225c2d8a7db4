// Turns an image about a point, with Pillow's geometry and rounding.
#pragma once

#include <optional>

#include "image/edits.h"

namespace tde::image {

struct Turn {
  double degrees;                               ///< Anticlockwise.
  std::optional<std::array<double, 2>> centre;  ///< As (x, y). By default it is the image's.
  bool expand;  ///< Whether the result grows to hold the whole image.
  Filter filter;
  Colour fill;
};

/// No value where Pillow picks the nearest pixels by other arithmetic than ours: for a huge image,
/// and for no turn or a half turn about a centre that is given.
std::optional<Rotate> rotation_of(const Turn& turn, int64_t height, int64_t width);

/// Both images are dense.
void rotate(Colour* to, const Rotate& edit, const Colour* from, int64_t height, int64_t width);

}  // namespace tde::image
