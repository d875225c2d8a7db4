// The description of all that is done to one image, in the order in which it has its effect: the
// source is cropped, resized, cut to a window, and flipped.
#pragma once

#include "copy/element.h"

namespace tde::image {

struct Rect {
  int64_t top;
  int64_t left;
  int64_t height;
  int64_t width;
};

/// The pixels that may be read, of which there is at least one. Strides are in bytes.
struct Pixels {
  const std::byte* data;
  int64_t height;
  int64_t width;
  int64_t channels;
  int64_t row_stride;
  int64_t pixel_stride;
  int64_t channel_stride;
  Element element;
  /// For rows that are not a fixed distance apart, the address of each. The pixels start as far
  /// past that as `data` is past the first.
  const std::byte* const* lines = nullptr;

  [[nodiscard]] const std::byte* row(int64_t y) const {
    return lines != nullptr ? lines[y] + (data - lines[0]) : data + y * row_stride;
  }
  [[nodiscard]] Pixels crop(const Rect& box) const {
    Pixels part = *this;
    part.data = row(box.top) + box.left * pixel_stride;
    part.height = box.height;
    part.width = box.width;
    part.lines = lines != nullptr ? lines + box.top : nullptr;
    return part;
  }
};

/// The two that blend take only real numbers. The two that pick differ where the centre of a new
/// pixel falls between two old ones.
enum class Filter : uint8_t { TorchNearest, PillowNearest, Bilinear, Bicubic };

/// uint8 is blended as Pillow blends it. Any other type gets the values of torch's interpolate() in
/// float64, clamped and rounded to that type.
struct Work {
  Pixels source;  ///< It has been cropped.
  int64_t height;
  int64_t width;
  Rect window;  ///< The part of the resized image that is the result.
  bool flip;
  Filter filter;
  bool antialias;
  /// Whether uint8 has its height resized before its width. It is rounded in between.
  bool height_first;

  [[nodiscard]] bool blends() const { return filter >= Filter::Bilinear; }
  [[nodiscard]] bool blends_bytes() const {
    return blends() && source.element.type == ScalarType::Byte;
  }
};

}  // namespace tde::image
