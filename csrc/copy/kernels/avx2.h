// What the files of AVX2 kernels share. It is for x86-64 only.
//
// AVX2 is enabled per function, never per file: an inline function from a shared header, compiled
// with -mavx2, could be the copy that the linker keeps for everyone.
#pragma once

#include <immintrin.h>

#include "copy/kernels/table.h"

#define TDE_AVX2 [[gnu::target("avx2,f16c"), gnu::flatten]]

namespace tde::copy::avx2 {

template <auto Loop, class... Args>
TDE_AVX2 auto compiled(Args... args) {
  return Loop(args...);
}

struct Build {
  template <auto Loop>
  static auto of() {
    return []<class Result, class... Args>(Result (*)(Args...)) -> Result (*)(Args...) {
      return compiled<Loop, Args...>;
    }(Loop);
  }
};

TDE_AVX2 inline __m128i load128(const std::byte* from) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
}

TDE_AVX2 inline __m256i load256(const std::byte* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

TDE_AVX2 inline void store128(std::byte* to, __m128i value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), value);
}

TDE_AVX2 inline void store256(std::byte* to, __m256i value) {
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), value);
}

/// One half of the register from each address.
TDE_AVX2 inline __m256i load_halves(const void* low, const void* high) {
  return _mm256_inserti128_si256(
      _mm256_castsi128_si256(load128(static_cast<const std::byte*>(low))),
      load128(static_cast<const std::byte*>(high)), 1);
}

TDE_AVX2 inline void store_halves(std::byte* low, std::byte* high, __m256i value) {
  store128(low, _mm256_castsi256_si128(value));
  store128(high, _mm256_extracti128_si256(value, 1));
}

// The table's entries that have files of their own.
Step find_cast(ScalarType to, ScalarType from);
/// For bytes between planes and pixels of three or four channels. Null for any other move.
Mover::Kernel find_channel_move(const Mover& mover, Extent largest);

}  // namespace tde::copy::avx2
