// The plain loops that scale and shift values. As in loops.h, `Build` compiles them for one
// instruction set.
#pragma once

#include <bit>
#include <cmath>

#include "copy/kernels/table.h"

namespace tde::copy::loops {

/// Rounds toward zero, and sets the last bit if anything was lost. Rounding that float again, to a
/// narrower type, gives what rounding the double would have.
struct OddFloat {
  explicit OddFloat(double value) {
    const auto nearest = static_cast<float>(value);
    const double magnitude = std::abs(static_cast<double>(nearest));
    const uint32_t went_up = magnitude > std::abs(value) ? 1 : 0;
    const uint32_t went_down = magnitude < std::abs(value) ? 1 : 0;
    bits = (std::bit_cast<uint32_t>(nearest) - went_up) | went_up | went_down;
  }

  uint32_t bits;
};

template <class To, class From, bool Varies>
void normalise(std::byte* __restrict to, const std::byte* __restrict from, int64_t count,
               const NormalTerms& terms) {
  using Real = std::conditional_t<std::is_same_v<From, double>, double, float>;
  const auto scale = static_cast<Real>(terms.scale);
  const auto* means = static_cast<const Real*>(terms.mean);
  const auto* factors = static_cast<const Real*>(terms.factor);
  const Real mean = means[0];
  const Real factor = factors[0];
  for (int64_t i = 0; i < count; ++i) {
    const Real scaled = static_cast<Real>(load<From>(from + i * sizeof(From))) * scale;
    store(to + i * sizeof(To),
          To((scaled - (Varies ? means[i] : mean)) * (Varies ? factors[i] : factor)));
  }
}

/// Loading a whole pixel and masking it needs no shuffle. The last one may end with its first byte.
inline void normalise_channel(std::byte* __restrict to, const std::byte* __restrict from,
                              int64_t count, const NormalTerms& terms) {
  static_assert(std::endian::native == std::endian::little);
  const auto scale = static_cast<float>(terms.scale);
  const auto mean = load<float>(terms.mean);
  const auto factor = load<float>(terms.factor);
  const auto put = [&](int64_t i, int32_t value) {
    store(to + i * 4, (static_cast<float>(value) * scale - mean) * factor);
  };
#pragma GCC unroll 4
  for (int64_t i = 0; i < count - 1; ++i) {
    put(i, load<int32_t>(from + i * 4) & 0xFF);
  }
  put(count - 1, load<uint8_t>(from + (count - 1) * 4));
}

template <class Build>
NormalStep find_channel_step() {
  return Build::template of<normalise_channel>();
}

template <class Build, class To, class From>
NormalStep normal_loop(bool varies) {
  if (varies) {
    return Build::template of<normalise<To, From, true>>();
  }
  return Build::template of<normalise<To, From, false>>();
}

template <class Build>
NormalStep find_normal_step(ScalarType from, ScalarType to, bool varies) {
  if (from == ScalarType::Byte) {
    return normal_loop<Build, float, uint8_t>(varies);
  }
  if (from == ScalarType::Float) {
    return normal_loop<Build, float, float>(varies);
  }
  if (to == ScalarType::Double) {
    return normal_loop<Build, double, double>(varies);
  }
  if (to == ScalarType::Float) {
    return normal_loop<Build, float, double>(varies);
  }
  return normal_loop<Build, OddFloat, double>(varies);
}

}  // namespace tde::copy::loops
