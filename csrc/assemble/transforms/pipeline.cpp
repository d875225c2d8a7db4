#include "assemble/transforms/pipeline.h"

#include <ATen/CPUGeneratorImpl.h>

#include "copy/schedule.h"
#include "core/memory/placement.h"
#include "image/picture.h"

namespace tde::transforms {
namespace {

ScalarType element_type_of(const Ending& ending) {
  return ending.levels.defined() ? ending.levels.scalar_type() : ScalarType::Byte;
}

/// About the traffic of a plain copy that takes as long.
int64_t cost_of(const Recipe& recipe, const image::Pixels& pixels) {
  return 16 * recipe.size.height * recipe.size.width + 4 * pixels.height * pixels.width;
}

void erase_parts(const Recipe& recipe, const at::Tensor& sample) {
  for (const auto& [part, values] : recipe.erasures) {
    sample.narrow(1, part.top, part.height).narrow(2, part.left, part.width).copy_(values);
  }
}

void erase_parts(const Recipe& recipe, const at::Tensor& batch, int64_t place) {
  if (!recipe.erasures.empty()) {
    erase_parts(recipe, batch.select(0, place));
  }
}

std::byte* place_in(const at::Tensor& batch, int64_t place) {
  return static_cast<std::byte*>(batch.mutable_data_ptr()) +
         place * batch.stride(0) * batch.element_size();
}

/// The processor cannot foresee which image of a shuffled batch comes next.
void prefetch_image(const std::byte* first, Span span) {
  constexpr int64_t kLine = 64;
  for (int64_t at = span.low; at < std::min(span.high, span.low + 64 * kLine); at += kLine) {
    __builtin_prefetch(first + at);
  }
}

}  // namespace

std::optional<Recipe> Pipeline::draw(int64_t channels, Size size, Draws& draws) const {
  std::optional<Recipe> recipe = draw_recipe(steps_, pillow_, channels, size, draws);
  // torch has its own ways with the strides of an axis of one pixel.
  if (recipe && (!endings_.contains(recipe->channels) || recipe->size.height == 1 ||
                 recipe->size.width == 1)) {
    recipe.reset();
  }
  return recipe;
}

std::optional<Recipe> Pipeline::draw(int64_t channels, Size size, at::Generator generator) const {
  Draws draws(std::move(generator));
  std::optional<Recipe> recipe = draw(channels, size, draws);
  if (!recipe) {
    draws.undo();
  }
  return recipe;
}

void Pipeline::render(const Recipe& recipe, const image::Pixels& pixels, bool has_fourth_byte,
                      std::byte* to, bool is_planar) const {
  image::Picture picture(pixels, has_fourth_byte);
  for (const image::Edit& edit : recipe.edits) {
    picture.apply(edit);
  }
  const Ending& ending = endings_.at(recipe.channels);
  const void* const levels = ending.levels.defined() ? ending.levels.const_data_ptr() : nullptr;
  picture.write({to, recipe.channels, is_planar, static_cast<const std::byte*>(levels),
                 size_of(element_type_of(ending))});
}

at::Tensor Pipeline::sample(const Recipe& recipe, const ByteImage& image) const {
  const Ending& ending = endings_.at(recipe.channels);
  const auto [height, width] = recipe.size;
  const std::array<int64_t, 3> channels_last{1, width * recipe.channels, recipe.channels};
  at::Tensor result =
      Placement().allocate({recipe.channels, height, width}, element_type_of(ending),
                           ending.is_planar ? IntArrayRef() : channels_last);
  std::byte* const to = place_in(result, 0);
  copy::schedule(1, cost_of(recipe, image.pixels), without_gil, [&](int64_t, int64_t) {
    render(recipe, image.pixels, image.has_fourth_byte, to, ending.is_planar);
  });
  erase_parts(recipe, result);
  return result;
}

at::Tensor Pipeline::new_batch(const Recipe& recipe, int64_t count) const {
  return PlaceOptions().from(c10::kCPU).allocate(
      {count, recipe.channels, recipe.size.height, recipe.size.width},
      endings_.at(recipe.channels).levels.scalar_type());
}

bool Pipeline::write(const Recipe& recipe, const ByteImage& image, const at::Tensor& batch,
                     int64_t place) const {
  if (batch.sizes().slice(1) !=
          IntArrayRef{recipe.channels, recipe.size.height, recipe.size.width} ||
      batch.scalar_type() != endings_.at(recipe.channels).levels.scalar_type()) {
    return false;
  }
  std::byte* const to = place_in(batch, place);
  copy::schedule(1, cost_of(recipe, image.pixels), without_gil, [&](int64_t, int64_t) {
    render(recipe, image.pixels, image.has_fourth_byte, to, /*is_planar=*/true);
  });
  erase_parts(recipe, batch, place);
  return true;
}

at::Tensor Pipeline::batch(const Block& images, IntArrayRef rows) const {
  const int64_t count = std::ssize(rows);
  const Block first{images.data, Dims(IntArrayRef(images.shape).slice(1)),
                    Dims(IntArrayRef(images.strides).slice(1)), images.element};
  const image::Pixels like = pixels_of(first, nullptr);
  Draws draws(at::detail::getDefaultCPUGenerator());
  std::vector<Recipe> recipes;
  recipes.reserve(count);
  for (const int64_t row : rows) {
    std::optional<Recipe> recipe = draw(like.channels, {like.height, like.width}, draws);
    const auto is_like_first = [&] {
      return recipe->size == recipes[0].size && recipe->channels == recipes[0].channels;
    };
    if (row < 0 || row >= images.shape[0] || !recipe || !(recipes.empty() || is_like_first())) {
      draws.undo();
      return {};
    }
    recipes.push_back(std::move(*recipe));
  }
  at::Tensor result = new_batch(recipes.at(0), count);
  std::byte* const to = place_in(result, 0);
  const int64_t bytes = static_cast<int64_t>(result.nbytes()) / count;
  const Span span = span_of(first);
  copy::schedule(
      count, count * cost_of(recipes[0], like), without_gil, [&](int64_t begin, int64_t end) {
        image::Pixels pixels = like;
        for (int64_t i = begin; i < end; ++i) {
          prefetch_image(like.data + rows[std::min(i + 1, end - 1)] * images.strides[0], span);
          pixels.data = like.data + rows[i] * images.strides[0];
          render(recipes[i], pixels, false, to + i * bytes, /*is_planar=*/true);
        }
      });
  for (int64_t i = 0; i < count; ++i) {
    erase_parts(recipes[i], result, i);
  }
  return result;
}

}  // namespace tde::transforms
