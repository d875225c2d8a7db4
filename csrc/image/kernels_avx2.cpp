// The products with the low halves of the weights and those with the high halves are summed apart.
// The whole sum's upper 16 bits are then the first sum's plus the second, and only they decide the
// level. A sum may wrap on the way, which changes none of those bits.
#include "image/kernels.h"

#ifdef __x86_64__
#include "copy/kernels/avx2.h"

namespace tde::image {
namespace {

using copy::avx2::compiled;
using copy::avx2::load128;
using copy::avx2::load256;
using copy::avx2::load_halves;
using copy::avx2::store256;
using copy::avx2::store_halves;

TDE_AVX2 inline __m256i pair_of_halves(const int16_t* weights) {
  return _mm256_set1_epi32(load<int32_t>(weights));
}

TDE_AVX2 inline __m256i add_products(__m256i sums, __m256i values, __m256i weights) {
  sums = _mm256_add_epi32(sums, _mm256_madd_epi16(values, weights));
  // Otherwise GCC puts off the additions of an unrolled loop, and spills all the products.
  asm volatile("" : "+x"(sums));
  return sums;
}

TDE_AVX2 inline __m256i upper_words(__m256i first, __m256i second) {
  return _mm256_packs_epi32(_mm256_srai_epi32(first, 16), _mm256_srai_epi32(second, 16));
}

/// Rounds and clamps the upper 16 bits of sums.
TDE_AVX2 inline __m256i levels_of(__m256i first, __m256i second) {
  const __m256i to_level = _mm256_set1_epi16(1 << (31 - kWeightBits));
  return _mm256_packus_epi16(_mm256_mulhrs_epi16(first, to_level),
                             _mm256_mulhrs_epi16(second, to_level));
}

/// `Pairs` is the number of pairs of taps, or 0 for any. There are at least 32 bytes.
template <int Pairs>
TDE_AVX2 void down_by_pairs(std::byte* to, int64_t count, const DownPass pass) {
  const int64_t pairs = Pairs > 0 ? Pairs : (pass.taps + 1) / 2;
  // The stores could change what is behind a pointer, for all that the compiler knows.
  std::array<const std::byte*, 2 * size_t{Pairs}> own_rows;
  std::array<int16_t, 4 * size_t{Pairs}> own_weights;
  std::copy_n(pass.rows, own_rows.size(), own_rows.begin());
  std::copy_n(pass.weights, own_weights.size(), own_weights.begin());
  const std::byte* const* const rows = Pairs > 0 ? own_rows.data() : pass.rows;
  const int16_t* const weights = Pairs > 0 ? own_weights.data() : pass.weights;
  const __m256i zero = _mm256_setzero_si256();
  const std::byte* later = pass.later;
  int64_t asked = 0;
  int64_t due = 0;
  // The last step is moved back to end with the row, so that nothing past it is read.
  for (int64_t next = 0; next < count; next += 32) {
    const int64_t at = std::min(next, count - 32);
    // Each step asks for half as many lines as there are rows, in the order in which they lie.
    for (due += pass.later_rows; due >= 2; due -= 2) {
      __builtin_prefetch(later + asked);
      asked += copy::kCacheLine;
      if (asked >= count + copy::kCacheLine / 2) {
        asked = 0;
        later += pass.later_step;
      }
    }
    __m256i lows[4]{};   // NOLINT(modernize-avoid-c-arrays): std::array drops the alignment.
    __m256i highs[2]{};  // NOLINT(modernize-avoid-c-arrays)
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const __m256i upper = load256(rows[2 * pair] + at);
      const __m256i lower = load256(rows[2 * pair + 1] + at);
      const __m256i low = pair_of_halves(weights + 4 * pair);
      // A high half fits a byte, so bytes can be multiplied by it as they are.
      const __m256i high =
          _mm256_shuffle_epi8(pair_of_halves(weights + 4 * pair + 2), _mm256_set1_epi16(0x0200));
#pragma GCC unroll 2
      for (size_t i = 0; i < 2; ++i) {
        const __m256i both =
            i == 0 ? _mm256_unpacklo_epi8(upper, lower) : _mm256_unpackhi_epi8(upper, lower);
        lows[2 * i] = add_products(lows[2 * i], _mm256_unpacklo_epi8(both, zero), low);
        lows[2 * i + 1] = add_products(lows[2 * i + 1], _mm256_unpackhi_epi8(both, zero), low);
        highs[i] = _mm256_add_epi16(highs[i], _mm256_maddubs_epi16(both, high));
      }
    }
    store256(to + at, levels_of(_mm256_add_epi16(upper_words(lows[0], lows[1]), highs[0]),
                                _mm256_add_epi16(upper_words(lows[2], lows[3]), highs[1])));
  }
}

/// The upper 16 bits of one pixel's sums, a channel in each 32, for two rows in each register.
struct PixelSums {
  __m256i upper_rows;
  __m256i lower_rows;
};

/// `pairings` widen the channels of taps 0 and 1, and of taps 2 and 3, and put them side by side.
TDE_AVX2 inline PixelSums sum_pixel(const RowGroup& rows, int64_t at, int64_t step,
                                    const int16_t* weights, int64_t pairs,
                                    const __m256i* pairings) {
  __m256i lows[2]{};   // NOLINT(modernize-avoid-c-arrays): std::array drops the alignment.
  __m256i highs[2]{};  // NOLINT(modernize-avoid-c-arrays)
  const auto add = [&](int64_t count) __attribute__((target("avx2,f16c"))) {
#pragma GCC unroll 2
    for (size_t i = 0; i < 2; ++i) {
      const __m256i pixels = load_halves(rows.from[2 * i] + at, rows.from[2 * i + 1] + at);
      for (int64_t pair = 0; pair < count; ++pair) {
        const __m256i values = _mm256_shuffle_epi8(pixels, pairings[pair]);
        lows[i] = add_products(lows[i], values, pair_of_halves(weights + 4 * pair));
        highs[i] = add_products(highs[i], values, pair_of_halves(weights + 4 * pair + 2));
      }
    }
  };
  for (int64_t left = pairs / 2; left > 0; --left, at += step, weights += 8) {
    add(2);
  }
  if (pairs % 2 != 0) {
    add(1);
  }
  return {_mm256_add_epi32(_mm256_srai_epi32(lows[0], 16), highs[0]),
          _mm256_add_epi32(_mm256_srai_epi32(lows[1], 16), highs[1])};
}

template <int Pairs>
TDE_AVX2 void across_pixels(const RowGroup rows, const AcrossPass pass) {
  const int64_t pairs = Pairs > 0 ? Pairs : pass.taps / 2;
  // In each 32 bits, the first byte is picked for the first tap and the third for the second.
  const auto pitch = static_cast<int>(pass.pitch);
  const __m256i first = _mm256_add_epi8(
      _mm256_set1_epi32(static_cast<int>(0x80008000U) | pitch << 16),
      _mm256_setr_epi32(0, 0x10001, 0x20002, 0x30003, 0, 0x10001, 0x20002, 0x30003));
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): std::array drops the alignment.
  const __m256i pairings[]{first, _mm256_add_epi8(first, _mm256_set1_epi32(0x20002 * pitch))};
  for (int64_t x = 0; x < pass.count; x += 4) {
    PixelSums words[2];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 2
    for (int64_t half = 0; half < 2; ++half) {
      PixelSums sums[2];  // NOLINT(modernize-avoid-c-arrays)
#pragma GCC unroll 2
      for (int64_t i = 0; i < 2; ++i) {
        const int64_t pixel = x + 2 * half + i;
        const int64_t at = pass.starts[pixel];
        __builtin_prefetch(rows.from[2 * half + i] + at + rows.later);
        if (pairs > 4) {  // Four pixels then span more than one line of the cache.
          __builtin_prefetch(rows.from[2 * (1 - half) + i] + at + rows.later);
        }
        sums[i] =
            sum_pixel(rows, at, 4 * pass.pitch, pass.weights + 4 * pairs * pixel, pairs, pairings);
      }
      words[half] = {_mm256_packs_epi32(sums[0].upper_rows, sums[1].upper_rows),
                     _mm256_packs_epi32(sums[0].lower_rows, sums[1].lower_rows)};
    }
    store_halves(rows.to[0] + 4 * x, rows.to[1] + 4 * x,
                 levels_of(words[0].upper_rows, words[1].upper_rows));
    store_halves(rows.to[2] + 4 * x, rows.to[3] + 4 * x,
                 levels_of(words[0].lower_rows, words[1].lower_rows));
  }
}

TDE_AVX2 inline __m256i eight_halves(const int16_t* weights) {
  return _mm256_broadcastsi128_si256(load128(reinterpret_cast<const std::byte*>(weights)));
}

TDE_AVX2 inline __m256i totals(const __m256i* sums) {
  return _mm256_hadd_epi32(_mm256_hadd_epi32(sums[0], sums[1]),
                           _mm256_hadd_epi32(sums[2], sums[3]));
}

/// For one channel, whose taps follow one another, and so are taken eight at a time.
TDE_AVX2 void across_values(const RowGroup rows, const AcrossPass pass) {
  for (int64_t x = 0; x < pass.count; x += 4) {
    __m256i sums[2][4]{};  // NOLINT(modernize-avoid-c-arrays): std::array drops the alignment.
    for (int64_t tap = 0; tap < pass.taps; tap += 8) {
#pragma GCC unroll 8
      for (size_t i = 0; i < 8; ++i) {
        const int64_t pixel = x + static_cast<int64_t>(i / 2);
        const int64_t at = pass.starts[pixel] + tap;
        const int16_t* const weights = pass.weights + 2 * (pixel * pass.taps + tap);
        const __m256i values = _mm256_unpacklo_epi8(
            load_halves(rows.from[i % 2 * 2] + at, rows.from[i % 2 * 2 + 1] + at),
            _mm256_setzero_si256());
        const __m256i high =
            _mm256_slli_epi32(_mm256_madd_epi16(values, eight_halves(weights + 8)), 16);
        __m256i& sum = sums[i % 2][i / 2];
        sum = add_products(_mm256_add_epi32(sum, high), values, eight_halves(weights));
      }
    }
    const __m256i words = upper_words(totals(sums[0]), totals(sums[1]));
    const __m256i levels = levels_of(words, words);
    store(rows.to[0] + x, _mm256_extract_epi32(levels, 0));
    store(rows.to[1] + x, _mm256_extract_epi32(levels, 4));
    store(rows.to[2] + x, _mm256_extract_epi32(levels, 1));
    store(rows.to[3] + x, _mm256_extract_epi32(levels, 5));
  }
}

void avx2_down(std::byte* to, int64_t count, const DownPass& pass) {
  constexpr std::array kByPairs{down_by_pairs<0>, down_by_pairs<1>, down_by_pairs<2>,
                                down_by_pairs<3>};
  const int64_t pairs = (pass.taps + 1) / 2;
  count < 32 ? kPortableKernels.down(to, count, pass)
             : kByPairs[pairs < std::ssize(kByPairs) ? pairs : 0](to, count, pass);
}

void avx2_across(const RowGroup& rows, const AcrossPass& pass) {
  // Up to a shrinking of 10 times, the loop over the taps is unrolled.
  constexpr auto kByPairs = []<int... Pairs>(std::integer_sequence<int, Pairs...>) {
    return std::array{across_pixels<Pairs>...};
  }(std::make_integer_sequence<int, 11>());
  const int64_t pairs = pass.taps / 2;
  (pass.pitch == 1 ? across_values : kByPairs[pairs < std::ssize(kByPairs) ? pairs : 0])(rows,
                                                                                         pass);
}

}  // namespace

constexpr Kernels kAvx2Kernels{.down = avx2_down,
                               .across = avx2_across,
                               .sum_greys = compiled<loops::sum_greys>,
                               .stretch = compiled<loops::stretch>,
                               .saturate = compiled<loops::saturate>,
                               .turn_hues = compiled<loops::turn_hues>};

}  // namespace tde::image
#endif
