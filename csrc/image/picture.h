// An image of bytes on its way through some edits.
//
// Crops, pads and flips move no pixel, and a resize waits until it is known which part is needed.
// Only a rotation or a change of colour, or a resize after a pad or a flip, makes a whole copy.
#pragma once

#include <memory>
#include <optional>

#include "image/line.h"

namespace tde::image {

constexpr int64_t kLevels = 256;

/// Where a picture goes. It is dense.
struct Destination {
  std::byte* data;
  int64_t channels;  ///< 1 or 3. A grey picture gives its value to each.
  bool is_planar;    ///< Whether the channel is the first axis, and not the last.
  /// For each channel, the element that each level of a byte becomes. Null to keep the bytes.
  const std::byte* levels;
  int64_t element_size;
};

class Picture {
 public:
  /// `source` has one channel or three, and outlives this. `has_fourth_byte` says that it has three
  /// in a row, and that the byte after them may be read.
  Picture(const Pixels& source, bool has_fourth_byte);

  void apply(const Edit& edit);
  void write(const Destination& to);

 private:
  void apply_one(const Crop& edit);
  void apply_one(const Pad& edit);
  void apply_one(const Flip& edit);
  void apply_one(const Resize& edit);
  void apply_one(const Rotate& edit);
  void apply_one(const Recolour& edit);

  using Canvas = std::unique_ptr<Colour[]>;  // NOLINT(*-c-arrays)
  static Canvas new_canvas(int64_t pixels);
  /// `pitch` is the bytes of one pixel.
  void adopt(Canvas canvas, int64_t height, int64_t width, int64_t pitch);
  void finish_resizing();
  /// Makes the picture as it is now its own dense Colours.
  Colour* settle();
  /// Calls `write` with each run of pixels in turn, and the number of pixels before it.
  template <class Write>
  void for_each_run(Write write) const;
  void write_bytes(std::byte* to, int64_t pitch) const;
  template <class Word, int Channels>
  void write_levels(const Destination& to) const;

  Pixels source_;
  bool has_fourth_byte_;
  Canvas canvas_;                 ///< The memory of the source, once that is our own.
  std::optional<Resize> resize_;  ///< It comes between the source and the two lines.
  Line rows_;
  Line columns_;
  Colour fill_ = 0;
};

}  // namespace tde::image
