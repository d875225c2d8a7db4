// The loops that change colours, written for the compiler to vectorise for each instruction set.
// Where they use floats, the order of the operations decides the last bit.
#pragma once

#include "image/edits.h"

namespace tde::image::loops {

inline int32_t band_of(Colour colour, int band) {
  return static_cast<int32_t>(colour >> (8 * band) & 255U);
}

/// By the weights of ITU-R BT.601, with 16 bits after the point.
inline int32_t grey_of(Colour colour) {
  return (19595 * band_of(colour, 0) + 38470 * band_of(colour, 1) + 7471 * band_of(colour, 2) +
          32768) >>
         16;
}

inline Colour away_from(int32_t grey, Colour colour, float factor) {
  Colour result = 0;
  for (int band = 0; band < 3; ++band) {
    const float level =
        static_cast<float>(grey) + factor * static_cast<float>(band_of(colour, band) - grey);
    result |= static_cast<Colour>(std::min(std::max(static_cast<int32_t>(level), 0), 255))
              << (8 * band);
  }
  return result;
}

inline int64_t sum_greys(const Colour* pixels, int64_t count) {
  int64_t sum = 0;
  for (int64_t i = 0; i < count; ++i) {
    sum += grey_of(pixels[i]);
  }
  return sum;
}

inline void stretch(Colour* pixels, int64_t count, int32_t grey, float factor) {
  for (int64_t i = 0; i < count; ++i) {
    pixels[i] = away_from(grey, pixels[i], factor);
  }
}

inline void saturate(Colour* pixels, int64_t count, float factor) {
  for (int64_t i = 0; i < count; ++i) {
    pixels[i] = away_from(grey_of(pixels[i]), pixels[i], factor);
  }
}

/// A circle has 255 of these steps.
inline int32_t hue_of(int32_t red, int32_t green, int32_t blue, int32_t most, int32_t range) {
  // In sixths of a circle, the hue lies within 1 of its brightest band's, towards the next
  // brightest.
  const int32_t centre = red == most ? 0 : green == most ? 2 : 4;
  const int32_t ahead = red == most ? green : green == most ? blue : red;
  const int32_t behind = red + green + blue - most - ahead;
  const int32_t side = ahead > behind ? 1 : -1;
  const float sixths = static_cast<float>(centre + side) +
                       static_cast<float>(side * (std::max(ahead, behind) - most)) /
                           static_cast<float>(std::max(range, 1));
  const int32_t wraps = static_cast<int32_t>(red == most) & static_cast<int32_t>(ahead < behind);
  return static_cast<int32_t>((sixths / 6 + static_cast<float>(wraps)) * 255);
}

/// Goes to hue, saturation and value, as bytes, and back.
inline void turn_hues(Colour* pixels, int64_t count, int32_t steps) {
  for (int64_t i = 0; i < count; ++i) {
    const int32_t red = band_of(pixels[i], 0);
    const int32_t green = band_of(pixels[i], 1);
    const int32_t blue = band_of(pixels[i], 2);
    const int32_t most = std::max(red, std::max(green, blue));
    const int32_t range = most - std::min(red, std::min(green, blue));
    const auto saturation = static_cast<int32_t>(static_cast<float>(range) /
                                                 static_cast<float>(std::max(most, 1)) * 255);
    const int32_t angle = ((hue_of(red, green, blue, most, range) + steps) & 255) * 6;

    // Each band is at its brightest within 255 of its own angle, and at its darkest from 510 on.
    const auto level = [&](int32_t distance) {
      const auto loss =
          static_cast<uint32_t>(most * saturation * std::min(std::max(distance - 255, 0), 255));
      return static_cast<Colour>(most) - (loss + 65025 / 2) / 65025;
    };
    pixels[i] = level(765 - std::abs(angle - 765)) |
                level(765 - std::abs(765 - std::abs(angle - 510))) << 8U |
                level(765 - std::abs(765 - std::abs(angle - 1020))) << 16U;
  }
}

}  // namespace tde::image::loops
