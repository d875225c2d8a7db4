// Runs some of torchvision's transforms as one, from images of bytes to a tensor or a batch.
#pragma once

#include <map>

#include "assemble/transforms/recipe.h"
#include "sources/images/pixels.h"

namespace tde::transforms {

/// How the finished bytes of an image become a tensor of (channel, height, width).
struct Ending {
  /// Of (channel, level): what each byte becomes. It is undefined if they stay bytes, in which case
  /// a batch cannot be made.
  at::Tensor levels;
  bool is_planar;  ///< Whether a sample's channels lie apart, as those in a batch always do.
};

class Pipeline {
 public:
  /// `endings` are by the number of channels. Images that end with another are left alone.
  Pipeline(std::vector<Step> steps, PillowRules pillow, std::map<int64_t, Ending> endings)
      : steps_(std::move(steps)), pillow_(std::move(pillow)), endings_(std::move(endings)) {}

  /// If it gives no value, then nothing has been drawn.
  [[nodiscard]] std::optional<Recipe> draw(int64_t channels, Size size,
                                           at::Generator generator) const;

  /// Here and below, the image has the channels and the size that the recipe was drawn for.
  [[nodiscard]] at::Tensor sample(const Recipe& recipe, const ByteImage& image) const;
  /// An uninitialised batch, for results like that of `recipe`.
  [[nodiscard]] at::Tensor new_batch(const Recipe& recipe, int64_t count) const;
  /// Returns false, and writes nothing, if the result would not fit that batch.
  [[nodiscard]] bool write(const Recipe& recipe, const ByteImage& image, const at::Tensor& batch,
                           int64_t place) const;

  /// From the `rows` of bytes with the axes (image, height, width) and perhaps a last one for three
  /// channels. If it is undefined, then nothing has been drawn.
  [[nodiscard]] at::Tensor batch(const Block& images, IntArrayRef rows) const;

 private:
  [[nodiscard]] std::optional<Recipe> draw(int64_t channels, Size size, Draws& draws) const;
  void render(const Recipe& recipe, const image::Pixels& pixels, bool has_fourth_byte,
              std::byte* to, bool is_planar) const;

  std::vector<Step> steps_;
  PillowRules pillow_;
  std::map<int64_t, Ending> endings_;
};

}  // namespace tde::transforms
