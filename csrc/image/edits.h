// What can be done to an image of bytes, grey or RGB, with every parameter settled. Each edit gives
// the bits that Pillow gives.
#pragma once

#include <variant>

#include "image/taps.h"

namespace tde::image {

/// Red in the lowest byte, then green and blue. The highest byte is arbitrary.
using Colour = uint32_t;

/// It lies inside the image.
struct Crop {
  Rect part;
};

/// The two that mirror differ in whether the outermost pixel is repeated.
enum class Border : uint8_t { Constant, Edge, Reflect, Symmetric };

/// No width is negative, or more than one mirror image.
struct Pad {
  int64_t left;
  int64_t top;
  int64_t right;
  int64_t bottom;
  Border border;
  Colour fill;
};

struct Flip {
  Axis axis;
};

struct Resize {
  int64_t height;
  int64_t width;
  Filter filter;
  bool height_first;
};

/// From a place in the result to a place in the source, along one axis of the source.
struct Projection {
  double per_column;
  double per_row;
  double origin;

  [[nodiscard]] double at(double column, double row) const {
    return per_column * column + per_row * row + origin;
  }
};

struct Rotate {
  int64_t height;
  int64_t width;
  Projection x;
  Projection y;
  Filter filter;
  Colour fill;
};

enum class Tone : uint8_t { Brightness, Contrast, Saturation, Hue };

/// For a hue, the amount is the steps to add, of which a circle has 256. Otherwise it is a factor,
/// and 0 leaves black, the mean grey, or each pixel's own grey.
struct Recolour {
  Tone tone;
  float amount;
};

using Edit = std::variant<Crop, Pad, Flip, Resize, Rotate, Recolour>;

}  // namespace tde::image
