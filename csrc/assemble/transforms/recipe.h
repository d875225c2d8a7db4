// Draws the parameters of some steps for one image, in torchvision's order.
#pragma once

#include "assemble/transforms/draws.h"

namespace tde::transforms {

struct Erasure {
  image::Rect part;
  at::Tensor values;  ///< They broadcast to (channel, height, width).
};

/// What torchvision's result has of the PIL image that it was given. Each has less than the last.
enum class Kinship : uint8_t { SameObject, SameInfo, PixelsOnly };

struct Recipe {
  int64_t channels;
  Size size;
  c10::SmallVector<image::Edit, 4> edits{};
  std::vector<Erasure> erasures{};
  Kinship kinship = Kinship::SameObject;
};

/// What depends on the installed Pillow.
struct PillowRules {
  /// Called with the old size and the new, it says whether the height is resized first.
  py::object order;
  /// Above this Pillow warns of a crop, or raises.
  int64_t most_pixels;
};

/// No value if torchvision would raise or warn, or if no edit does what it would do. Some numbers
/// may have been drawn all the same.
std::optional<Recipe> draw_recipe(const std::vector<Step>& steps, const PillowRules& pillow,
                                  int64_t channels, Size size, Draws& draws);

}  // namespace tde::transforms
