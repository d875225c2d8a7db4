// Plain loops that a compiler vectorises by itself, and so serve every instruction set.
//
// Each find_ function takes a class `Build`, whose `Build::of<loop>()` returns that loop as
// compiled for one instruction set.
#pragma once

#include <cmath>
#include <limits>
#include <utility>

#include "copy/kernels/table.h"

// Tells the vectoriser that no iteration of the next loop reads what another writes.
#ifdef __clang__
#define TDE_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define TDE_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace tde::copy::loops {

template <class Word, int Parts>
void swap_bytes(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t i = 0; i < count * Parts; ++i) {
    const auto word = load<Word>(from + i * sizeof(Word));
    if constexpr (sizeof(Word) == 2) {
      store(to + i * sizeof(Word), __builtin_bswap16(word));
    } else if constexpr (sizeof(Word) == 4) {
      store(to + i * sizeof(Word), __builtin_bswap32(word));
    } else {
      store(to + i * sizeof(Word), __builtin_bswap64(word));
    }
  }
}

template <class Build>
Step find_byte_swap(ScalarType type) {
  return visit_word(part_size_of(type), [type]<class Word>(Word) -> Step {
    if (c10::isComplexType(type)) {
      return Build::template of<swap_bytes<Word, 2>>();
    }
    return Build::template of<swap_bytes<Word, 1>>();
  });
}

/// The bounds of `range` as values of T, rounded inward.
template <class T>
std::pair<T, T> bounds(const Range& range) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return {std::cmp_less(range.lowest, Limits::min()) ? Limits::min() : T(range.lowest),
            std::cmp_greater(range.highest, Limits::max()) ? Limits::max() : T(range.highest)};
  } else {
    const auto low = static_cast<T>(range.lowest_real);
    const auto high = static_cast<T>(range.highest_real);
    return {low < range.lowest_real ? std::nextafter(low, high) : low,
            high > range.highest_real ? std::nextafter(high, low) : high};
  }
}

template <class T>
bool all_inside(const std::byte* values, int64_t count, const Range& range) {
  using Mask = std::conditional_t<std::is_integral_v<T>, T,
                                  std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;
  const auto [low, high] = bounds<T>(range);
  if constexpr (std::is_integral_v<T>) {
    // A type's own range is 2^n wide, so every distance from `low` must fit n bits.
    using Bits = std::make_unsigned_t<T>;
    if (const auto width = static_cast<Bits>(Bits(high) - Bits(low)); (width & (width + 1U)) == 0) {
      Bits seen = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        seen |= static_cast<Bits>(load<Bits>(values + i * sizeof(T)) - Bits(low));
      }
      return seen <= width;
    }
  }
  Mask inside = -1;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const T value = load<T>(values + i * sizeof(T));
    inside &= (value >= low ? Mask(-1) : Mask(0)) & (value <= high ? Mask(-1) : Mask(0));
  }
  return inside != 0;
}

template <class Build>
RangeTest find_range_test(ScalarType type) {
  return visit_number_type(type, []<class T>(std::type_identity<T>) -> RangeTest {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
      return Build::template of<all_inside<T>>();
    }
    return nullptr;
  });
}

/// Interleaved to planar: each row of the tile is a channel. A pixel takes up `Pitch` words.
template <class Word, int Channels, int Pitch = Channels>
void split_channels(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  const int64_t plane = mover.to.row;
  TDE_INDEPENDENT_ITERATIONS
  for (int64_t pixel = 0; pixel < extent.columns; ++pixel) {
    for (int channel = 0; channel < Channels; ++channel) {
      store(to + channel * plane + pixel * sizeof(Word),
            load<Word>(from + (pixel * Pitch + channel) * sizeof(Word)));
    }
  }
}

/// Planar to interleaved: each column of the tile is a channel.
template <class Word, int Channels>
void merge_channels(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  const int64_t plane = mover.from.column;
  TDE_INDEPENDENT_ITERATIONS
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel) {
    for (int channel = 0; channel < Channels; ++channel) {
      store(to + (pixel * Channels + channel) * sizeof(Word),
            load<Word>(from + channel * plane + pixel * sizeof(Word)));
    }
  }
}

template <class Build, class Word, int Channels>
Mover::Kernel channel_loop(const Mover& mover, Extent extent) {
  constexpr int64_t pixel = Channels * sizeof(Word);
  if (extent.rows == Channels && mover.from.column == pixel) {
    return Build::template of<split_channels<Word, Channels>>();
  }
  if constexpr (Channels == 3 && sizeof(Word) == 1) {  // As PIL stores RGB, or with alpha left out.
    if (extent.rows == Channels && mover.from.column == 4) {
      return Build::template of<split_channels<Word, Channels, 4>>();
    }
  }
  if (extent.columns == Channels && mover.to.row == pixel) {
    return Build::template of<merge_channels<Word, Channels>>();
  }
  return nullptr;
}

/// Serves the transposes between interleaved and planar images of two to four channels.
template <class Build>
Mover::Kernel find_move(Mover& mover, Extent largest) {
  if (mover.from.row != mover.size) {
    return nullptr;
  }
  return visit_word(mover.size, [&]<class Word>(Word) -> Mover::Kernel {
    for (auto* find : {channel_loop<Build, Word, 2>, channel_loop<Build, Word, 3>,
                       channel_loop<Build, Word, 4>}) {
      if (const Mover::Kernel kernel = find(mover, largest)) {
        return kernel;
      }
    }
    return nullptr;
  });
}

}  // namespace tde::copy::loops
