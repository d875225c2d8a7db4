// The plain loops that change an element's type. `Build` is as in loops.h.
//
// C++'s own number types convert straight to each other, and most of them from bfloat16 and to and
// from complex64 and complex128. The floats that are narrower than float32 convert to and from
// that, and from float64; complex32 converts to and from float16. Conversion joins these loops for
// all other pairs, which keeps their number small.
#pragma once

#include <c10/util/TypeCast.h>

#include <cmath>

#include "copy/kernels/float8.h"
#include "copy/kernels/table.h"

namespace tde::copy::casts {

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);
template <class T>
constexpr bool is_complex = c10::is_complex<T>::value;
template <class T>
constexpr bool is_wide_complex = is_one_of<T, c10::complex<float>, c10::complex<double>>;
template <class T>
constexpr bool is_narrow_float = !std::is_arithmetic_v<T> && !is_complex<T>;
template <class T>
constexpr bool is_whole = std::is_integral_v<T> && !std::is_same_v<T, bool>;

/// The type of a complex number's real part, or else T.
template <class T>
using Part = typename c10::scalar_value_type<T>::type;

/// Whether a float beyond int32 converts to one whose low byte is 0. Other processors saturate.
#ifdef __x86_64__
constexpr bool kOverflowEndsInZero = true;
#else
constexpr bool kOverflowEndsInZero = false;
#endif

template <class To, class From>
To convert_real(const std::byte* from) {
  if constexpr (std::is_same_v<From, bool>) {
    return static_cast<To>(std::min<uint8_t>(load<uint8_t>(from), 1));
  } else if constexpr (kOverflowEndsInZero && is_one_of<From, float, c10::BFloat16> &&
                       std::is_same_v<To, uint8_t>) {
    // c10 goes through int64, which has no vector instruction. A float beyond int32 is a multiple
    // of 256, so nothing is lost.
    return static_cast<To>(c10::convert<int32_t>(load<From>(from)));
  } else {
    return c10::convert<To>(load<From>(from));
  }
}

/// Complex numbers are taken part by part, because a loop over whole ones does not vectorise.
template <class To, class From>
void cast(std::byte* to, const std::byte* from, int64_t count) {
  using ToPart = Part<To>;
  using FromPart = Part<From>;
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    const std::byte* in = from + i * sizeof(From);
    std::byte* out = to + i * sizeof(To);
    if constexpr (std::is_same_v<To, bool>) {
      bool truth = convert_real<bool, FromPart>(in);
      if constexpr (is_complex<From>) {
        truth |= convert_real<bool, FromPart>(in + sizeof(FromPart));
      }
      store<uint8_t>(out, truth ? 1 : 0);
    } else {
      store(out, convert_real<ToPart, FromPart>(in));
      if constexpr (is_complex<To>) {
        store(out + sizeof(ToPart), ToPart{});
      }
    }
  }
}

/// Takes the real parts of complex32 numbers, or gives float16 numbers an imaginary part of zero.
template <bool ToComplex>
void move_real_halves(std::byte* to, const std::byte* from, int64_t count) {
  constexpr unsigned kShift = std::endian::native == std::endian::little ? 0 : 16;
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (ToComplex) {
      store(to + i * 4, uint32_t{load<uint16_t>(from + i * 2)} << kShift);
    } else {
      store(to + i * 2, static_cast<uint16_t>(load<uint32_t>(from + i * 4) >> kShift));
    }
  }
}

inline void complex_half_to_bool(std::byte* to, const std::byte* from, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    store<uint8_t>(to + i, (load<uint32_t>(from + i * 4) & 0x7FFF7FFFU) != 0 ? 1 : 0);
  }
}

/// Makes floats that round to any narrower type as the doubles themselves would. Each keeps 13 bits
/// of its mantissa, the last of which is set if any later one was. That is two more than float16
/// needs, and few enough to be exact in a float wherever bfloat16 has a subnormal.
inline void shorten_doubles(std::byte* to, const std::byte* from, int64_t count) {
  constexpr uint64_t kDropped = (uint64_t{1} << (52U - 13U)) - 1;
  for (int64_t i = 0; i < count; ++i) {
    const auto bits = load<uint64_t>(from + i * sizeof(double));
    const uint64_t kept = (bits | ((bits & kDropped) + kDropped)) & ~kDropped;
    store(to + i * sizeof(float), static_cast<float>(std::bit_cast<double>(kept)));
  }
}

/// Whether this torch rounds a double straight to `Narrow`. Older ones round it to a float first,
/// which shows just beside a tie.
template <class Narrow>
bool rounds_doubles_once() {
  const double step = static_cast<float>(Narrow(Narrow(1.0F).x + 1, Narrow::from_bits())) - 1.0;
  const double tie = 1 + step / 2;
  return c10::convert<Narrow>(tie - 0x1p-40).x != c10::convert<Narrow>(tie + 0x1p-40).x;
}

template <class Build, class Narrow>
void narrow_doubles(std::byte* to, const std::byte* from, int64_t count) {
  constexpr int64_t kBlock = 256;
  Step first = Build::template of<cast<float, double>>();
  if (rounds_doubles_once<Narrow>()) {
    first = Build::template of<shorten_doubles>();
  }
  const Step second = kernels().find_cast(c10::CppTypeToScalarType<Narrow>::value, c10::kFloat);
  alignas(kCacheLine) std::array<std::byte, kBlock * sizeof(float)> floats;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    first(floats.data(), from + done * sizeof(double), length);
    second(to + done * sizeof(Narrow), floats.data(), length);
  }
}

template <class Build, class To, class From>
Step cast_loop() {
  using ComplexHalf = c10::complex<c10::Half>;
  constexpr bool from_plain = std::is_arithmetic_v<From>;
  constexpr bool to_plain = std::is_arithmetic_v<To>;
  // One loop for such a pair would not vectorise, but each of its two halves can.
  constexpr bool long_and_other = (is_one_of<To, int64_t, uint64_t> && !from_plain) ||
                                  (is_one_of<From, int64_t, uint64_t> && !to_plain);
  if constexpr (long_and_other || (std::is_same_v<From, To> && !std::is_same_v<From, bool>)) {
    return nullptr;
  } else if constexpr (is_whole<From> && std::is_integral_v<To>) {
    // Only a source that is widened has a sign that matters, so the other pairs share loops.
    using In = std::conditional_t<(sizeof(From) < sizeof(To)), From, std::make_unsigned_t<From>>;
    using Out = typename std::conditional_t<is_whole<To>, std::make_unsigned<To>,
                                            std::type_identity<bool>>::type;
    return Build::template of<cast<Out, In>>();
  } else if constexpr (((from_plain || is_one_of<From, c10::BFloat16>) &&
                        (to_plain || is_wide_complex<To>)) ||
                       (to_plain && is_wide_complex<From>)) {
    return Build::template of<cast<To, From>>();
  } else if constexpr (is_one_of<From, double> && is_narrow_float<To>) {
    return narrow_doubles<Build, To>;
  } else if constexpr (is_one_of<From, float> && is_one_of<To, c10::Float8_e8m0fnu>) {
    return Build::template of<float8::encode_exponents>();
  } else if constexpr (is_one_of<From, float> && is_narrow_float<To> && sizeof(To) == 1) {
    return Build::template of<float8::encode<To>>();
  } else if constexpr (is_one_of<To, float> && is_narrow_float<From> && sizeof(From) == 1) {
    return Build::template of<float8::decode<From>>();
  } else if constexpr ((is_one_of<From, float> && is_narrow_float<To>) ||
                       (is_one_of<To, float> && is_narrow_float<From>)) {
    return cast<To, From>;  // An instruction set that can do better writes these out.
  } else if constexpr (is_one_of<From, ComplexHalf> && is_one_of<To, bool>) {
    return Build::template of<complex_half_to_bool>();
  } else if constexpr (is_one_of<Part<From>, c10::Half> && is_one_of<Part<To>, c10::Half>) {
    return Build::template of<move_real_halves<is_complex<To>>>();
  }
  return nullptr;
}

template <class Build>
Step find_cast(ScalarType to, ScalarType from) {
  return visit_number_type(to, [from]<class To>(std::type_identity<To>) {
    return visit_number_type(
        from, []<class From>(std::type_identity<From>) { return cast_loop<Build, To, From>(); });
  });
}

}  // namespace tde::copy::casts
