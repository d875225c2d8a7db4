#include "assemble/transforms/recipe.h"

#include <cmath>

#include "core/memory/placement.h"

namespace tde::transforms {
namespace {

using image::Border;
using image::Tone;

constexpr int64_t kLongestSide = int64_t{1} << 20;
constexpr int kTriesForAPatch = 10;

/// Half to even, as in Python. It stays far inside an int64.
int64_t rounded(double value) {
  return static_cast<int64_t>(std::nearbyint(std::fmin(value, 0x1p40)));
}

/// Each add() returns false if the image is to be left to torchvision.
class Drawing {
 public:
  Drawing(Recipe& recipe, const PillowRules& pillow, Draws& draws)
      : recipe_(recipe), size_(recipe.size), pillow_(pillow), draws_(draws) {}

  bool add_all(const std::vector<Step>& steps) {
    bool is_ours = become(size_);
    for (next_ = 0; is_ours && next_ < std::ssize(steps);) {
      is_ours = std::visit([&](const auto& step) { return add(step); }, steps[next_++]);
    }
    return is_ours;
  }

 private:
  bool become(Size size) {
    size_ = size;
    return std::min(size.height, size.width) > 0 &&
           std::max(size.height, size.width) <= kLongestSide &&
           size.height * size.width <= pillow_.most_pixels;
  }

  void record(const image::Edit& edit, Kinship kinship) {
    recipe_.edits.push_back(edit);
    recipe_.kinship = std::max(recipe_.kinship, kinship);
  }

  bool crop(const image::Rect& part) {
    record(image::Crop{part}, Kinship::SameInfo);
    return become({part.height, part.width});
  }

  bool resize(Size size, image::Filter filter) {
    if (size != size_) {
      const py::object height_first = pillow_.order(py::make_tuple(size_.height, size_.width),
                                                    py::make_tuple(size.height, size.width));
      record(image::Resize{size.height, size.width, filter, height_first.cast<bool>()},
             Kinship::SameInfo);
    }
    return become(size);
  }

  [[nodiscard]] bool suits(const Fill& fill) const {
    return !fill.needs_three_channels || recipe_.channels == 3;
  }

  /// The square roots of its area times its aspect, and of its area over its aspect.
  std::pair<int64_t, int64_t> sides_of(const Patch& patch) {
    const double area = double(size_.height * size_.width) * draws_.uniform(patch.share);
    const double aspect = draws_.log_uniform(patch.log_aspect);
    return {rounded(std::sqrt(area * aspect)), rounded(std::sqrt(area / aspect))};
  }

  image::Rect somewhere(int64_t height, int64_t width) {
    return {draws_.below(size_.height - height + 1), draws_.below(size_.width - width + 1), height,
            width};
  }

  bool add(const Chance& step) {
    const float drawn = draws_.unit();
    next_ += drawn < step.p || (step.or_equal && drawn == step.p) ? 0 : step.steps;
    return true;
  }

  bool add(const Flip& step) {
    record(image::Flip{step.axis}, Kinship::SameInfo);
    return true;
  }

  bool add(const Resize& step) {
    if (step.size) {
      return resize(*step.size, step.filter);
    }
    int64_t shorter = std::min(size_.height, size_.width);
    int64_t longer = std::max(size_.height, size_.width);
    if (step.shorter > 0) {
      longer = step.shorter * longer / shorter;
      shorter = step.shorter;
    }
    if (step.longest > 0 && (step.shorter == 0 || longer > step.longest)) {
      shorter = step.longest * shorter / longer;
      longer = step.longest;
    }
    return resize(size_.width <= size_.height ? Size{longer, shorter} : Size{shorter, longer},
                  step.filter);
  }

  bool add(const Pad& step) {
    const auto out = [&](int side) { return std::max<int64_t>(step.widths[side], 0); };
    const auto in = [&](int side) { return out(side) - step.widths[side]; };
    if (std::ranges::min(step.widths) < 0 &&
        !crop({in(1), in(0), size_.height - in(1) - in(3), size_.width - in(0) - in(2)})) {
      return false;
    }
    if (step.border == Border::Reflect || step.border == Border::Symmetric) {
      const int64_t unrepeated = step.border == Border::Reflect ? 1 : 0;
      if (std::max(out(0), out(2)) + unrepeated > size_.width ||
          std::max(out(1), out(3)) + unrepeated > size_.height) {
        return false;
      }
    }
    record(image::Pad{out(0), out(1), out(2), out(3), step.border, step.fill.colour},
           Kinship::PixelsOnly);
    return suits(step.fill) &&
           become({size_.height + out(1) + out(3), size_.width + out(0) + out(2)});
  }

  bool add(const CentreCrop& step) {
    const int64_t down = std::max<int64_t>(step.size.height - size_.height, 0);
    const int64_t across = std::max<int64_t>(step.size.width - size_.width, 0);
    const Pad black{{across / 2, down / 2, (across + 1) / 2, (down + 1) / 2}, Border::Constant, {}};
    return (down + across == 0 || add(black)) &&
           crop({rounded(double(size_.height - step.size.height) / 2),
                 rounded(double(size_.width - step.size.width) / 2), step.size.height,
                 step.size.width});
  }

  bool pad_for(const RandomCrop& step) {
    if (step.first && !step.is_v2 && !add(*step.first)) {
      return false;
    }
    if (!step.if_needed) {
      return !step.first || !step.is_v2 || add(*step.first);
    }
    Pad pad = step.is_v2 && step.first ? *step.first : *step.if_needed;
    auto& [left, top, right, bottom] = pad.widths;
    const int64_t down = std::max<int64_t>(step.size.height - size_.height - top - bottom, 0);
    const int64_t across = std::max<int64_t>(step.size.width - size_.width - left - right, 0);
    pad.widths = {left + across, top + down, right + across, bottom + down};
    return pad.widths == std::array<int64_t, 4>{} || add(pad);
  }

  bool add(const RandomCrop& step) {
    const auto [height, width] = step.size;
    if (!pad_for(step) || size_.height < height || size_.width < width) {
      return false;
    }
    if (size_ == step.size) {
      return step.is_v2 || crop({0, 0, height, width});
    }
    const auto start = [&](int64_t room) {
      return room == 0 && step.is_v2 ? 0 : draws_.below(room + 1);
    };
    return crop({start(size_.height - height), start(size_.width - width), height, width});
  }

  image::Rect part_for(const RandomResizedCrop& step) {
    for (int i = 0; i < kTriesForAPatch; ++i) {
      const auto [width, height] = sides_of(step.patch);
      if (width > 0 && width <= size_.width && height > 0 && height <= size_.height) {
        return somewhere(height, width);
      }
    }
    auto [height, width] = size_;
    const double aspect = double(width) / double(height);
    if (aspect < step.aspect[0]) {
      height = rounded(double(width) / step.aspect[0]);
    } else if (aspect > step.aspect[1]) {
      width = rounded(double(height) * step.aspect[1]);
    }
    return {(size_.height - height) / 2, (size_.width - width) / 2, height, width};
  }

  bool add(const RandomResizedCrop& step) {
    return crop(part_for(step)) && resize(step.size, step.filter);
  }

  bool add(const RandomRotation& step) {
    image::Turn turn = step.turn;
    turn.degrees = draws_.uniform(step.degrees);
    turn.fill = step.fill.colour;
    const std::optional<image::Rotate> edit = image::rotation_of(turn, size_.height, size_.width);
    if (edit) {
      record(*edit, Kinship::SameInfo);
    }
    return edit && suits(step.fill) && become({edit->height, edit->width});
  }

  bool add(const Jitter& step) {
    const std::array<int64_t, 4> order = draws_.order_of_four();
    std::array<float, 4> amounts{};
    for (size_t i = 0; i < amounts.size(); ++i) {
      amounts[i] = step.amounts[i] ? draws_.uniform(*step.amounts[i]) : 0;
    }
    for (const int64_t i : order) {
      const auto tone = static_cast<Tone>(i);
      if (step.amounts[i] && (tone != Tone::Hue || recipe_.channels == 3)) {
        const float amount = tone == Tone::Hue
                                 ? static_cast<float>(std::trunc(double{amounts[i]} * 255))
                                 : amounts[i];
        record(image::Recolour{tone, amount},
               tone == Tone::Saturation ? Kinship::SameInfo : Kinship::PixelsOnly);
      }
    }
    return true;
  }

  bool add(const Grey& step) {
    const int64_t channels = step.channels == 0 ? recipe_.channels : step.channels;
    const Kinship kinship = channels == 1 ? Kinship::SameInfo : Kinship::PixelsOnly;
    if (recipe_.channels == 3) {
      record(image::Recolour{Tone::Saturation, 0}, kinship);
    }
    recipe_.kinship = std::max(recipe_.kinship, kinship);
    recipe_.channels = channels;
    return true;
  }

  bool add(const Erase& step) {
    const int64_t count = std::ssize(step.values);
    if (count > 1 && count != recipe_.channels) {
      return false;
    }
    for (int i = 0; i < kTriesForAPatch; ++i) {
      const auto [height, width] = sides_of(step.patch);
      if (height < size_.height && width < size_.width) {
        at::Tensor values = count == 0 ? draws_.normal({recipe_.channels, height, width})
                                       : Placement().allocate({count, 1, 1}, ScalarType::Float);
        std::ranges::copy(step.values, values.mutable_data_ptr<float>());
        recipe_.erasures.push_back({somewhere(height, width), std::move(values)});
        break;
      }
    }
    return true;
  }

  Recipe& recipe_;
  Size& size_;
  const PillowRules& pillow_;
  Draws& draws_;
  int64_t next_ = 0;
};

}  // namespace

std::optional<Recipe> draw_recipe(const std::vector<Step>& steps, const PillowRules& pillow,
                                  int64_t channels, Size size, Draws& draws) {
  std::optional<Recipe> recipe(Recipe{channels, size});
  if (!Drawing(*recipe, pillow, draws).add_all(steps)) {
    recipe.reset();
  }
  return recipe;
}

}  // namespace tde::transforms
