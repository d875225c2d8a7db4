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

/// The table's Kernels::find_cast.
Step find_cast(ScalarType to, ScalarType from);

}  // namespace tde::copy::avx2
