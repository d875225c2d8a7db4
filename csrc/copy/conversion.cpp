#include "copy/conversion.h"

#include <c10/util/TypeCast.h>

#include <algorithm>

#include "copy/avx2.h"
#include "copy/isa.h"

namespace tde::copy {
namespace {

using Step = Conversion::Step;

template <class T, class... Choices>
constexpr bool is_one_of = (std::is_same_v<T, Choices> || ...);

// Each common type converts straight to every other. The rest (float8, complex32) go through a
// hub, which keeps the number of kernels small.
template <class T>
constexpr bool is_hub = is_one_of<T, float, double, c10::complex<float>, c10::complex<double>>;
template <class T>
constexpr bool is_common =
    std::is_integral_v<T> || is_hub<T> || is_one_of<T, c10::Half, c10::BFloat16>;

template <class To, class From>
void cast(std::byte* to, const std::byte* from, int64_t count) {
#pragma GCC unroll 2
  for (int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<From, bool>) {
      store(to + i * sizeof(To), c10::convert<To>(from[i] != std::byte{0}));
    } else if constexpr (std::is_same_v<From, float> && std::is_same_v<To, uint8_t>) {
      // c10 goes through int64, which has no vector instruction. A float beyond int32 is a
      // multiple of 256, so nothing is lost.
      store(to + i, static_cast<To>(c10::convert<int32_t>(load<From>(from + i * sizeof(From)))));
    } else {
      store(to + i * sizeof(To), c10::convert<To>(load<From>(from + i * sizeof(From))));
    }
  }
}

template <class To, class From>
Step cast_kernel() {
#if TDE_HAS_AVX2
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, c10::Half>) {
    return use_avx2() ? avx2::float_to_half : cast<To, From>;
  }
  if constexpr (std::is_same_v<From, c10::Half> && std::is_same_v<To, float>) {
    return use_avx2() ? avx2::half_to_float : cast<To, From>;
  }
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, c10::BFloat16>) {
    return use_avx2() ? avx2::float_to_bfloat16 : cast<To, From>;
  }
#endif
  constexpr bool changes = !std::is_same_v<From, To> || std::is_same_v<From, bool>;
  constexpr bool is_direct = (is_common<From> && is_common<To>) || is_hub<From> || is_hub<To>;
  if constexpr (!changes || !is_direct) {
    return nullptr;
  } else if constexpr ((std::is_arithmetic_v<From> && std::is_arithmetic_v<To>) ||
                       (std::is_same_v<From, c10::BFloat16> && std::is_same_v<To, float>)) {
    return best_build<cast<To, From>>();
  } else {
    return cast<To, From>;
  }
}

Step cast_step(ScalarType to, ScalarType from) {
  return visit_number_type(to, [from]<class To>(std::type_identity<To>) {
    return visit_number_type(
        from, []<class From>(std::type_identity<From>) { return cast_kernel<To, From>(); });
  });
}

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

/// Flips the sign of each part (real, imaginary) whose bit is set in `Which`.
template <class Word, int Parts, unsigned Which>
void flip_signs(std::byte* to, const std::byte* from, int64_t count) {
  constexpr auto sign = static_cast<Word>(Word{1} << (8 * sizeof(Word) - 1));
  for (int64_t i = 0; i < count; ++i) {
    for (unsigned part = 0; part < Parts; ++part) {
      const auto at = (i * Parts + part) * sizeof(Word);
      store<Word>(to + at, load<Word>(from + at) ^ (((Which >> part) & 1U) != 0 ? sign : 0));
    }
  }
}

/// Calls `choose(Word{})` with the unsigned type as wide as one real number of `type`.
template <class Chooser>
Step by_part_width(ScalarType type, Chooser choose) {
  switch (size_of(type) / (c10::isComplexType(type) ? 2 : 1)) {
    case 2:
      return choose(uint16_t{});
    case 4:
      return choose(uint32_t{});
    case 8:
      return choose(uint64_t{});
    default:
      return choose(uint8_t{});
  }
}

Step swap_step(ScalarType type) {
  return by_part_width(type, [type]<class Word>(Word) {
    return c10::isComplexType(type) ? best_build<swap_bytes<Word, 2>>()
                                    : best_build<swap_bytes<Word, 1>>();
  });
}

Step sign_step(const Element& element) {
  return by_part_width(element.type, [&]<class Word>(Word) -> Step {
    if (!c10::isComplexType(element.type)) {
      return flip_signs<Word, 1, 0b01>;
    }
    if (!element.negate) {
      return flip_signs<Word, 2, 0b10>;
    }
    return element.conjugate ? flip_signs<Word, 2, 0b01> : flip_signs<Word, 2, 0b11>;
  });
}

/// The type to pass through on the way, or `from` where there is no need of one.
ScalarType intermediate_type(ScalarType from, ScalarType to, Rounding rounding) {
  const bool inexact_to = !c10::isIntegralType(to, /*includeBool=*/true);
  if (rounding == Rounding::ThroughDouble && inexact_to && to != ScalarType::Double &&
      is_integer(from) && size_of(from) >= 4) {
    return ScalarType::Double;
  }
  // ATen converts these through float too, and both halves have vector kernels.
  const bool narrow_float = to == ScalarType::Half || to == ScalarType::BFloat16;
  if (cast_step(to, from) == nullptr || (narrow_float && size_of(from) <= 2)) {
    return c10::isComplexType(from) ? ScalarType::ComplexFloat : ScalarType::Float;
  }
  return from;
}

}  // namespace

Conversion::Conversion(const Element& from, ScalarType to, Rounding rounding)
    : from_size_(size_of(from.type)), to_size_(size_of(to)) {
  if (from.encoding == Encoding::Swapped && from_size_ > 1) {
    add(swap_step(from.type));
  }
  if (from.negate || (from.conjugate && c10::isComplexType(from.type))) {
    add(sign_step(from));
  }
  if (from.type == to) {
    if (from.encoding == Encoding::LooseBool) {
      add(cast_step(to, to));
    }
    return;
  }
  TORCH_CHECK_TYPE(is_number_type(from.type) && is_number_type(to), "cannot convert ", from.type,
                   " values to ", to);
  const ScalarType middle = intermediate_type(from.type, to, rounding);
  if (middle != from.type) {
    add(cast_step(middle, from.type));
  }
  add(cast_step(to, middle));
}

void Conversion::run_chain(std::byte* to, const std::byte* from, int64_t count) const {
  constexpr int64_t kBlock = 256;
  alignas(64) std::array<std::array<std::byte, kBlock * sizeof(c10::complex<double>)>, 2> between;
  for (int64_t done = 0; done < count; done += kBlock) {
    const int64_t length = std::min(kBlock, count - done);
    const std::byte* in = from + done * from_size_;
    for (int step = 0; step < step_count_; ++step) {
      std::byte* out = step + 1 == step_count_ ? to + done * to_size_ : between[step % 2].data();
      steps_[step](out, in, length);
      in = out;
    }
  }
}

}  // namespace tde::copy
