// The changes of type for AVX2: the plain loops compiled for it, and written-out versions of those
// to and from the 16-bit floats and the 64-bit integers, which a compiler does not find by itself.
#include "copy/kernels/casts.h"

#ifdef __x86_64__
#include "copy/kernels/avx2.h"

namespace tde::copy::avx2 {
namespace {

using casts::is_one_of;

/// Converts elements [first, last) one by one.
template <class To, class From>
void cast_singly(std::byte* to, const std::byte* from, int64_t first, int64_t last) {
#pragma GCC unroll 2
  for (int64_t i = first; i < last; ++i) {
    store(to + i * sizeof(To), c10::convert<To>(load<From>(from + i * sizeof(From))));
  }
}

template <class From>
TDE_AVX2 inline __m256 load_as_floats(const std::byte* from) {
  if constexpr (std::is_same_v<From, float>) {
    return _mm256_castsi256_ps(load256(from));
  } else if constexpr (std::is_same_v<From, uint32_t>) {
    // Each half converts exactly, so only the sum is rounded.
    const __m256i words = load256(from);
    const __m256 high = _mm256_cvtepi32_ps(_mm256_srli_epi32(words, 16));
    const __m256 low = _mm256_cvtepi32_ps(_mm256_and_si256(words, _mm256_set1_epi32(0xFFFF)));
    return _mm256_add_ps(_mm256_mul_ps(high, _mm256_set1_ps(0x1p16F)), low);
  } else if constexpr (sizeof(From) == 4) {
    return _mm256_cvtepi32_ps(load256(from));
  } else if constexpr (sizeof(From) == 2) {
    const __m128i words = load128(from);
    return _mm256_cvtepi32_ps(std::is_signed_v<From> ? _mm256_cvtepi16_epi32(words)
                                                     : _mm256_cvtepu16_epi32(words));
  } else {
    const __m128i bytes = _mm_cvtsi64_si128(load<int64_t>(from));
    return _mm256_cvtepi32_ps(std::is_signed_v<From> ? _mm256_cvtepi8_epi32(bytes)
                                                     : _mm256_cvtepu8_epi32(bytes));
  }
}

template <class From>
TDE_AVX2 void to_half(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + 8 <= count; i += 8) {
    __m128i halves =
        _mm256_cvtps_ph(load_as_floats<From>(from + i * sizeof(From)), _MM_FROUND_TO_NEAREST_INT);
    if constexpr (std::is_same_v<From, float>) {
      // The instruction keeps a NaN's payload, and c10::Half its sign alone. Positive NaNs are the
      // largest signed words, and negative ones the largest unsigned.
      halves = _mm_min_epi16(halves, _mm_set1_epi16(0x7E00));
      halves = _mm_min_epu16(halves, _mm_set1_epi16(static_cast<int16_t>(0xFE00)));
    }
    store128(to + i * 2, halves);
  }
  cast_singly<c10::Half, From>(to, from, i, count);
}

TDE_AVX2 void half_to_float(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + 8 <= count; i += 8) {
    store256(to + i * 4, _mm256_castps_si256(_mm256_cvtph_ps(load128(from + i * 2))));
  }
  cast_singly<float, c10::Half>(to, from, i, count);
}

/// Eight values rounded to bfloat16, each in the low half of its lane.
template <class From>
TDE_AVX2 inline __m256i load_as_bfloat16(const std::byte* from) {
  const __m256 values = load_as_floats<From>(from);
  const __m256i bits = _mm256_castps_si256(values);
  if constexpr (sizeof(From) == 1) {
    return _mm256_srli_epi32(bits, 16);  // Eight bits need no rounding.
  }
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i bias = _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF));
  const __m256i rounded = _mm256_srli_epi32(_mm256_add_epi32(bits, bias), 16);
  if constexpr (std::is_integral_v<From>) {
    return rounded;
  }
  const __m256i nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  return _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7FC0), nan);
}

template <class From>
TDE_AVX2 void to_bfloat16(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
  for (; i + 16 <= count; i += 16) {
    const __m256i low = load_as_bfloat16<From>(from + i * sizeof(From));
    const __m256i high = load_as_bfloat16<From>(from + (i + 8) * sizeof(From));
    store256(to + i * 2, _mm256_permute4x64_epi64(_mm256_packus_epi32(low, high), 0b11'01'10'00));
  }
  cast_singly<c10::BFloat16, From>(to, from, i, count);
}

// AVX2 cannot convert between floats and 64-bit integers. But the doubles from 2^52 to 2^53 are
// consecutive integers, with consecutive bits. So an addition on one side and a subtraction on the
// other convert any value that stays among them, and larger ones are converted singly.

/// How many are converted singly from a large value on. Where large and small values are mixed,
/// asking again sooner would cost a mispredicted branch each time.
constexpr int64_t kSingleRun = 512;

/// What takes an `Integer` of up to 52 bits to between 2^52 and 2^53.
template <class Integer>
constexpr double kLift = std::is_signed_v<Integer> ? 0x1.8p52 : 0x1p52;

/// Whether eight doubles all lie from 2^52 up to 2^53.
TDE_AVX2 inline bool are_lifted(__m256i low, __m256i high) {
  const __m256i least = _mm256_castpd_si256(_mm256_set1_pd(0x1p52));
  const __m256i apart =
      _mm256_or_si256(_mm256_xor_si256(low, least), _mm256_xor_si256(high, least));
  return _mm256_testz_si256(apart, _mm256_set1_epi64x(-(int64_t{1} << 52))) != 0;
}

template <class From>
TDE_AVX2 inline __m256d load_truncated(const std::byte* from) {
  const __m256d values = std::is_same_v<From, float>
                             ? _mm256_cvtps_pd(_mm_castsi128_ps(load128(from)))
                             : _mm256_castsi256_pd(load256(from));
  return _mm256_round_pd(values, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
}

template <class To, class From>
TDE_AVX2 void to_long(std::byte* to, const std::byte* from, int64_t count) {
  const __m256d lift = _mm256_set1_pd(kLift<To>);
  int64_t i = 0;
  while (i + 8 <= count) {
    const std::byte* in = from + i * sizeof(From);
    const __m256i low = _mm256_castpd_si256(_mm256_add_pd(load_truncated<From>(in), lift));
    const __m256i high =
        _mm256_castpd_si256(_mm256_add_pd(load_truncated<From>(in + 4 * sizeof(From)), lift));
    if (are_lifted(low, high)) {
      store256(to + i * 8, _mm256_sub_epi64(low, _mm256_castpd_si256(lift)));
      store256(to + i * 8 + 32, _mm256_sub_epi64(high, _mm256_castpd_si256(lift)));
      i += 8;
    } else {
      const int64_t last = std::min(count, i + kSingleRun);
      cast_singly<To, From>(to, from, i, last);
      i = last;
    }
  }
  cast_singly<To, From>(to, from, i, count);
}

template <class To>
TDE_AVX2 inline void store_doubles_as(std::byte* to, __m256d values) {
  if constexpr (std::is_same_v<To, float>) {
    store128(to, _mm_castps_si128(_mm256_cvtpd_ps(values)));
  } else {
    store256(to, _mm256_castpd_si256(values));
  }
}

template <class To, class From>
TDE_AVX2 void from_long(std::byte* to, const std::byte* from, int64_t count) {
  const __m256d lift = _mm256_set1_pd(kLift<From>);
  int64_t i = 0;
  while (i + 8 <= count) {
    std::byte* out = to + i * sizeof(To);
    const __m256i low = _mm256_add_epi64(load256(from + i * 8), _mm256_castpd_si256(lift));
    const __m256i high = _mm256_add_epi64(load256(from + i * 8 + 32), _mm256_castpd_si256(lift));
    if (are_lifted(low, high)) {
      store_doubles_as<To>(out, _mm256_sub_pd(_mm256_castsi256_pd(low), lift));
      store_doubles_as<To>(out + 4 * sizeof(To), _mm256_sub_pd(_mm256_castsi256_pd(high), lift));
      i += 8;
    } else {
      const int64_t last = std::min(count, i + kSingleRun);
      cast_singly<To, From>(to, from, i, last);
      i = last;
    }
  }
  cast_singly<To, From>(to, from, i, count);
}

template <class To, class From>
Step written_cast() {
  constexpr bool loads_as_floats =
      is_one_of<From, float> || (casts::is_whole<From> && sizeof(From) <= 4);
  if constexpr (loads_as_floats && is_one_of<To, c10::Half>) {
    return to_half<From>;
  } else if constexpr (loads_as_floats && is_one_of<To, c10::BFloat16>) {
    return to_bfloat16<From>;
  } else if constexpr (is_one_of<From, c10::Half> && is_one_of<To, float>) {
    return half_to_float;
  } else if constexpr (std::is_floating_point_v<From> && is_one_of<To, int64_t, uint64_t>) {
    return to_long<To, From>;
  } else if constexpr (is_one_of<From, int64_t, uint64_t> && std::is_floating_point_v<To>) {
    return from_long<To, From>;
  } else {
    return casts::cast_loop<Build, To, From>();
  }
}

}  // namespace

Step find_cast(ScalarType to, ScalarType from) {
  return visit_number_type(to, [from]<class To>(std::type_identity<To>) {
    return visit_number_type(
        from, []<class From>(std::type_identity<From>) { return written_cast<To, From>(); });
  });
}

}  // namespace tde::copy::avx2
#endif
