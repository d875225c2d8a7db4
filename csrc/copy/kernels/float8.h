// Conversions between float and the float8 types, written without branches so that they vectorise.
//
// torch's versions disagree about these types: on which exist, and on whether an overflow
// saturates. So a format is not listed here, but learnt from what c10 makes of a few constants. The
// compiler works that out, and none of it is left in the kernels.
#pragma once

#include <bit>
#include <limits>

#include "copy/element.h"

namespace tde::copy::float8 {

constexpr int32_t kMantissaBits = 23;
constexpr int32_t kBias = 127;
constexpr int32_t kInfinity = 0x7F800000;

/// Unlike `?:`, this keeps GCC from moving float arithmetic under a branch that it cannot
/// vectorise.
inline int32_t pick(bool condition, int32_t yes, int32_t no) {
  const int32_t mask = -static_cast<int32_t>(condition);
  return (yes & mask) | (no & ~mask);
}

inline int32_t bits_of(float value) {
  return std::bit_cast<int32_t>(value);
}

inline float power_of_two(int32_t exponent) {
  return std::bit_cast<float>((exponent + kBias) << kMantissaBits);
}

template <class T>
struct Format {
  static int32_t code(float value) { return T(value).x; }
  static int32_t value_bits(int32_t code) {
    return bits_of(T(static_cast<uint8_t>(code), T::from_bits()));
  }

  int32_t mantissa_bits = std::countr_zero(static_cast<uint32_t>(code(2) - code(1)));
  int32_t dropped_bits = kMantissaBits - mantissa_bits;
  int32_t bias = code(1) >> mantissa_bits;
  int32_t rebias = (kBias - bias) << kMantissaBits;
  int32_t least_exponent = 1 - bias - mantissa_bits;  ///< That of the smallest subnormal.
  int32_t sign = code(-1) ^ code(1);                  ///< Zero if the type has no sign.
  int32_t overflow = code(std::numeric_limits<float>::infinity());
  int32_t nan = code(std::numeric_limits<float>::quiet_NaN());
  bool nan_replaces_minus_zero = nan == sign;
};

/// Serves the types that have a mantissa.
template <class T>
[[gnu::flatten]] void encode(std::byte* to, const std::byte* from, int64_t count) {
  const Format<T> format;
  // A sum with this number has the smallest subnormal as its last bit, so the addition rounds.
  const float anchor = power_of_two(format.least_exponent + kMantissaBits);
  const int32_t least_normal = format.rebias + (1 << kMantissaBits);
  const int32_t below_half = (1 << (format.dropped_bits - 1)) - 1;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = load<int32_t>(from + i * sizeof(float));
    const int32_t size = bits & std::numeric_limits<int32_t>::max();
    const int32_t odd = (size >> format.dropped_bits) & 1;
    const int32_t normal = (size - format.rebias + below_half + odd) >> format.dropped_bits;
    const int32_t subnormal = bits_of(std::bit_cast<float>(size) + anchor) - bits_of(anchor);
    int32_t code = std::min(pick(size < least_normal, subnormal, normal), format.overflow);
    code = pick(size > kInfinity, format.nan, code);
    const int32_t sign = (bits >> 24) & format.sign;
    code |= format.nan_replaces_minus_zero ? pick(code == 0, 0, sign) : sign;
    to[i] = static_cast<std::byte>(code);
  }
}

/// Serves float8_e8m0fnu, which is a float's exponent alone. A tie goes up.
[[gnu::flatten]] inline void encode_exponents(std::byte* to, const std::byte* from, int64_t count) {
  constexpr int32_t kHalf = 1 << (kMantissaBits - 1);
  // The least code stands for the subnormal kHalf. Some versions round up from just above that.
  const bool eager = Format<c10::Float8_e8m0fnu>::code(std::bit_cast<float>(kHalf + 1)) != 0;
  const int32_t subnormal_carry = eager ? kHalf - 1 : kHalf / 2;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = load<int32_t>(from + i * sizeof(float));
    const int32_t size = std::min(bits & std::numeric_limits<int32_t>::max(), kInfinity);
    const int32_t carry = pick(size < 2 * kHalf, subnormal_carry, kHalf);
    to[i] = static_cast<std::byte>((size + carry) >> kMantissaBits);
  }
}

template <class T>
[[gnu::flatten]] void decode(std::byte* to, const std::byte* from, int64_t count) {
  const Format<T> format;
  for (int64_t i = 0; i < count; ++i) {
    const auto code = static_cast<int32_t>(from[i]);
    const int32_t size = code & ~format.sign;
    const int32_t sign = (code & format.sign) << 24;
    int32_t bits = (size << format.dropped_bits) + format.rebias;
    if constexpr (std::is_same_v<T, c10::Float8_e8m0fnu>) {
      bits = std::max(bits, Format<T>::value_bits(0));
    } else {
      const float subnormal = static_cast<float>(size) * power_of_two(format.least_exponent);
      bits = pick(size < (1 << format.mantissa_bits), bits_of(subnormal), bits);
    }
    if constexpr (std::is_same_v<T, c10::Float8_e5m2>) {
      // Its top exponent holds an infinity and three NaNs, which all come out quiet.
      constexpr int32_t kQuiet = 1 << (kMantissaBits - 1);
      bits |= pick(size >= format.overflow, kInfinity, 0) | pick(size > format.overflow, kQuiet, 0);
      bits |= sign;
    } else if (format.nan_replaces_minus_zero) {
      bits = pick(code == format.nan, Format<T>::value_bits(format.nan), bits | sign);
    } else {
      bits = pick(size == format.nan, Format<T>::value_bits(format.nan), bits) | sign;
    }
    store(to + i * sizeof(float), bits);
  }
}

}  // namespace tde::copy::float8
