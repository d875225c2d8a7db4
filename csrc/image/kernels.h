// The two passes that resize an image of bytes, and the loops of colour_loops.h, as a table for
// each instruction set.
//
// A pass adds up bytes times weights that have kWeightBits after the point, rounds half up, and
// clamps to a byte. That is exact, so every table gives the same bits.
#pragma once

#include "image/colour_loops.h"

namespace tde::image {

/// Vector instructions multiply 16 bits by 16, so a weight is kept as low + high * 65536, both of
/// them signed. `group` taps have their low halves in a row, and then their high halves.
constexpr int64_t place_of_low_half(int64_t tap, int64_t group) {
  return tap + (tap & -group);
}

/// The weighted sum of `taps` rows. An odd number of them is followed by one more, with no weight.
struct DownPass {
  const std::byte* const* rows;
  const int16_t* weights;  ///< In groups of 2.
  int64_t taps;
  /// Rows that a later call will read. The processor does not foresee them by itself.
  const std::byte* later;
  int64_t later_rows;
  int64_t later_step;
};

constexpr int64_t kRowsAtOnce = 4;
constexpr int64_t kPixelsAtOnce = 4;

/// The same along a row, for each of `count` pixels, which is a multiple of kPixelsAtOnce.
struct AcrossPass {
  const int64_t* starts;  ///< Of each pixel's first tap, in bytes.
  const int16_t* weights;
  int64_t count;
  int64_t taps;   ///< For each pixel. It is a multiple of group().
  int64_t pitch;  ///< The bytes from one tap to the next: 1, 3 or 4.

  [[nodiscard]] int64_t group() const { return pitch == 1 ? 8 : 2; }
  /// The bytes that may be read from a start on.
  [[nodiscard]] int64_t reach() const { return taps * pitch + 16; }
  /// The bytes of a finished pixel, of which those beyond the pitch are arbitrary.
  [[nodiscard]] int64_t pixel_size() const { return pitch == 1 ? 1 : 4; }
};

struct RowGroup {
  std::array<std::byte*, kRowsAtOnce> to;
  std::array<const std::byte*, kRowsAtOnce> from;
  int64_t later;  ///< The bytes from each of `from` to a row that the next call will read.
};

struct Kernels {
  void (*down)(std::byte* to, int64_t count, const DownPass& pass);
  void (*across)(const RowGroup& rows, const AcrossPass& pass);
  decltype(&loops::sum_greys) sum_greys = loops::sum_greys;
  decltype(&loops::stretch) stretch = loops::stretch;
  decltype(&loops::saturate) saturate = loops::saturate;
  decltype(&loops::turn_hues) turn_hues = loops::turn_hues;
};

extern const Kernels kPortableKernels;
#ifdef __x86_64__
extern const Kernels kAvx2Kernels;
#endif

/// The table for the instruction set that the copy engine uses.
const Kernels& kernels();

}  // namespace tde::image
