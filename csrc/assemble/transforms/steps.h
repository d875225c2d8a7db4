// torchvision's transforms as data: what each may do, before anything is drawn.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "image/rotation.h"
#include "runtime/interpreter.h"

namespace tde::transforms {

using Range = std::array<double, 2>;

struct Size {
  int64_t height;
  int64_t width;

  bool operator==(const Size&) const = default;
};

struct Fill {
  image::Colour colour;
  bool needs_three_channels;
};

/// Unless a draw is less than `p`, or `or_equal` to it, the next `steps` are skipped.
struct Chance {
  float p;
  bool or_equal;
  int64_t steps;
};

struct Flip {
  image::Axis axis;
};

/// Without a size, the shorter side becomes `shorter`, unless the longer would pass `longest`.
/// Either of those may be 0, for none.
struct Resize {
  std::optional<Size> size;
  int64_t shorter;
  int64_t longest;
  image::Filter filter;
};

struct CentreCrop {
  Size size;
};

/// A negative width crops.
struct Pad {
  std::array<int64_t, 4> widths;  ///< Left, top, right and bottom.
  image::Border border;
  Fill fill;
};

struct RandomCrop {
  Size size;
  std::optional<Pad> first;
  std::optional<Pad> if_needed;  ///< Its widths are yet to be found.
  /// v2 pads once for both reasons, and draws only for an axis that has room.
  bool is_v2;
};

/// A random part of an image, by its share of the area and the logarithm of its aspect.
struct Patch {
  Range share;
  Range log_aspect;
};

struct RandomResizedCrop {
  Patch patch;
  Range aspect;
  Size size;
  image::Filter filter;
};

struct RandomRotation {
  Range degrees;
  image::Turn turn;  ///< But for its degrees and its fill.
  Fill fill;
};

struct Jitter {
  std::array<std::optional<Range>, 4> amounts;  ///< By image::Tone.
};

struct Grey {
  int64_t channels;  ///< 0 keeps as many as there are.
};

/// It follows all the other kinds, as it works on the finished tensor.
struct Erase {
  Patch patch;
  std::vector<float> values;  ///< One, or one for each channel. None means normal noise.
};

using Step = std::variant<Chance, Flip, Resize, CentreCrop, Pad, RandomCrop, RandomResizedCrop,
                          RandomRotation, Jitter, Grey, Erase>;

/// From an object whose `kind` names one of these, and whose other attributes are its members.
Step read_step(py::handle described);

}  // namespace tde::transforms
