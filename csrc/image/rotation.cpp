// The order of the floating-point operations here decides which pixel is picked, or the last bit of
// a blend, and so must stay as it is.
#include "image/rotation.h"

#include <cmath>
#include <cstdio>
#include <numbers>

#include "image/colour_loops.h"

namespace tde::image {
namespace {

/// Places are then counted in 32 bits, of which this many are after the point.
constexpr int kPlaceBits = 16;

double to_15_decimals(double value) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.15f", value);
  return std::strtod(text.data(), nullptr);
}

int64_t fixed_place(double place) {
  return static_cast<int64_t>(std::floor(place * (1 << kPlaceBits) + 0.5));
}

void turn_nearest(Colour* to, const Rotate& edit, const Colour* from, int64_t height,
                  int64_t width) {
  const auto first_place = [](const Projection& axis, int64_t row) {
    return fixed_place(axis.origin + axis.per_column * 0.5 + axis.per_row * 0.5) +
           row * fixed_place(axis.per_row);
  };
  const int64_t x_step = fixed_place(edit.x.per_column);
  const int64_t y_step = fixed_place(edit.y.per_column);
  const Colour fill = edit.fill;
  for (int64_t row = 0; row < edit.height; ++row, to += edit.width) {
    const int64_t x = first_place(edit.x, row);
    const int64_t y = first_place(edit.y, row);
    const auto is_outside = [&](int64_t column) {
      return static_cast<uint64_t>((x + column * x_step) >> kPlaceBits) >= uint64_t(width) ||
             static_cast<uint64_t>((y + column * y_step) >> kPlaceBits) >= uint64_t(height);
    };
    // A straight line crosses the source only once.
    int64_t first = 0;
    int64_t end = edit.width;
    while (first < end && is_outside(first)) {
      to[first++] = fill;
    }
    while (first < end && is_outside(end - 1)) {
      to[--end] = fill;
    }
    for (int64_t column = first; column < end; ++column) {
      to[column] = from[((y + column * y_step) >> kPlaceBits) * width +
                        ((x + column * x_step) >> kPlaceBits)];
    }
  }
}

/// The value at `part` of the way between the two in the middle.
double between(const std::array<double, 2>& at, double part) {
  return at[0] + (at[1] - at[0]) * part;
}

double between(const std::array<double, 4>& at, double part) {
  const double cube = at[1] - at[0] - at[2] + at[3];
  const double square = 2 * (at[0] - at[1]) + at[2] - at[3];
  return at[1] + part * (at[2] - at[0] + part * (square + part * cube));
}

template <size_t Taps>
Colour blend_at(double x, double y, const Colour* from, int64_t height, int64_t width) {
  const double left = std::floor(x);
  const double top = std::floor(y);
  const auto tap = [](double before, size_t i, int64_t size) {
    return std::clamp<int64_t>(static_cast<int64_t>(before) + 1 - int64_t{Taps / 2} + int64_t(i), 0,
                               size - 1);
  };
  Colour result = 0;
  for (int band = 0; band < 3; ++band) {
    std::array<double, Taps> rows{};
    for (size_t i = 0; i < Taps; ++i) {
      std::array<double, Taps> levels{};
      for (size_t j = 0; j < Taps; ++j) {
        levels[j] = loops::band_of(from[tap(top, i, height) * width + tap(left, j, width)], band);
      }
      rows[i] = between(levels, x - left);
    }
    result |= static_cast<Colour>(std::clamp(between(rows, y - top), 0.0, 255.0)) << (8 * band);
  }
  return result;
}

template <size_t Taps>
void turn_blending(Colour* to, const Rotate& edit, const Colour* from, int64_t height,
                   int64_t width) {
  for (int64_t row = 0; row < edit.height; ++row) {
    for (int64_t column = 0; column < edit.width; ++column) {
      const double x = edit.x.at(double(column) + 0.5, double(row) + 0.5);
      const double y = edit.y.at(double(column) + 0.5, double(row) + 0.5);
      const bool is_inside = x >= 0 && x < double(width) && y >= 0 && y < double(height);
      *to++ = is_inside ? blend_at<Taps>(x - 0.5, y - 0.5, from, height, width) : edit.fill;
    }
  }
}

/// The least and the greatest place that the corners of an image of this size are taken from.
std::pair<double, double> reach_of(const Projection& axis, double height, double width) {
  return std::minmax(
      {axis.at(0, 0), axis.at(width, 0), axis.at(width, height), axis.at(0, height)});
}

}  // namespace

std::optional<Rotate> rotation_of(const Turn& turn, int64_t height, int64_t width) {
  const double remainder = std::fmod(turn.degrees, 360);
  const double degrees = remainder < 0 ? remainder + 360 : remainder;
  const double radians = -(degrees * (std::numbers::pi / 180));
  const double cos = to_15_decimals(std::cos(radians));
  const double sin = to_15_decimals(std::sin(radians));
  const auto tall = static_cast<double>(height);
  const auto wide = static_cast<double>(width);
  Rotate edit{height, width, {cos, sin, 0}, {-sin, cos, 0}, turn.filter, turn.fill};
  const auto move = [&](double x, double y) {
    edit.x.origin = edit.x.at(x, y);
    edit.y.origin = edit.y.at(x, y);
  };
  const bool is_quarter = degrees == 90 || degrees == 270;
  if (!turn.centre &&
      (degrees == 0 || degrees == 180 || (is_quarter && (turn.expand || height == width)))) {
    // The pixels only change places.
    edit.filter = Filter::PillowNearest;
    edit.x.origin = cos + sin < 0 ? wide : 0;
    edit.y.origin = cos - sin < 0 ? tall : 0;
    if (is_quarter) {
      std::swap(edit.height, edit.width);
    }
    return edit;
  }
  const auto [x, y] = turn.centre.value_or(std::array{wide / 2, tall / 2});
  move(-x, -y);
  edit.x.origin += x;
  edit.y.origin += y;
  if (turn.expand) {
    const auto extent = [&](const Projection& axis) {
      const auto [least, most] = reach_of(axis, tall, wide);
      return static_cast<int64_t>(std::ceil(most) - std::floor(least));
    };
    edit.width = extent(edit.x);
    edit.height = extent(edit.y);
    move(double(width - edit.width) / 2, double(height - edit.height) / 2);
  }
  const auto fits = [&](const Projection& axis) {
    const auto [least, most] = reach_of(axis, double(edit.height), double(edit.width));
    return std::max(-least, most) < (1 << (31 - kPlaceBits)) - 1;
  };
  const bool is_ours =
      edit.filter != Filter::PillowNearest || (sin != 0 && fits(edit.x) && fits(edit.y));
  return is_ours ? std::optional(edit) : std::nullopt;
}

void rotate(Colour* to, const Rotate& edit, const Colour* from, int64_t height, int64_t width) {
  (edit.filter == Filter::Bicubic    ? turn_blending<4>
   : edit.filter == Filter::Bilinear ? turn_blending<2>
                                     : turn_nearest)(to, edit, from, height, width);
}

}  // namespace tde::image
