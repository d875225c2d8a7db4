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

// The compiler would make branches of the choices in a hue, so these are its vectors by name.
using Lanes = int32_t __attribute__((vector_size(32)));
using FloatLanes = float __attribute__((vector_size(32)));

inline Lanes least(Lanes one, Lanes other) {
  return one < other ? one : other;
}
inline Lanes greatest(Lanes one, Lanes other) {
  return one > other ? one : other;
}
inline FloatLanes real(Lanes values) {
  return __builtin_convertvector(values, FloatLanes);
}
inline Lanes truncated(FloatLanes values) {
  return __builtin_convertvector(values, Lanes);
}

/// A circle has 255 of these steps. A comparison gives -1 where it holds.
inline Lanes hue_of(Lanes red, Lanes green, Lanes blue, Lanes most, Lanes range) {
  // In sixths of a circle, the hue lies within 1 of its brightest band's, towards the next
  // brightest.
  const Lanes centre = (red != most) & (4 + 2 * (green == most));
  const Lanes ahead = red == most ? green : green == most ? blue : red;
  const Lanes behind = red + green + blue - most - ahead;
  const Lanes side = (ahead <= behind) | 1;
  const FloatLanes sixths =
      real(centre + side) +
      real(ahead > behind ? ahead - most : most - behind) / real(range - (range == 0));
  return truncated((sixths / 6 - real((red == most) & (ahead < behind))) * 255);
}

/// Goes to hue, saturation and value, as bytes, and back.
inline Lanes with_hue_turned(Lanes colours, int32_t steps) {
  const Lanes red = colours & 255;
  const Lanes green = colours >> 8 & 255;
  const Lanes blue = colours >> 16 & 255;
  const Lanes most = greatest(red, greatest(green, blue));
  const Lanes range = most - least(red, least(green, blue));
  const FloatLanes depth = real(most * truncated(real(range) / real(most - (most == 0)) * 255));
  const Lanes angle = ((hue_of(red, green, blue, most, range) + steps) & 255) * 6;

  // Of 1530 in all, a band is at its brightest within 255 of its own angle, and darkest from 510
  // on.
  const auto level = [&](int32_t own) {
    const Lanes apart = greatest(angle - own, own - angle);
    const Lanes dimming = least(greatest(least(apart, 1530 - apart) - 255, Lanes{}), Lanes{} + 255);
    // The sum is below 2^24, so it is exact, and the quotient cannot be rounded up to a whole
    // number.
    return most - truncated((depth * real(dimming) + 32512) / 65025);
  };
  return level(0) | level(510) << 8 | level(1020) << 16;
}

inline void turn_hues(Colour* pixels, int64_t count, int32_t steps) {
  const auto turn = [&](int64_t first, size_t bytes) {
    Lanes colours{};
    std::memcpy(&colours, pixels + first, bytes);
    colours = with_hue_turned(colours, steps);
    std::memcpy(pixels + first, &colours, bytes);
  };
  constexpr int64_t kAtOnce = sizeof(Lanes) / sizeof(Colour);
  for (int64_t i = 0; i + kAtOnce <= count; i += kAtOnce) {
    turn(i, sizeof(Lanes));
  }
  turn(count - count % kAtOnce, count % kAtOnce * sizeof(Colour));
}

}  // namespace tde::image::loops
