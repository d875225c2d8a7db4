// The run-time choice between the portable kernels and the AVX2 ones.
//
// AVX2 is enabled per function, never per file: an inline function from a shared header, compiled
// with -mavx2, could be the copy that the linker keeps for everyone.
#pragma once

#ifdef __x86_64__
#define TDE_HAS_AVX2 1
#define TDE_AVX2 [[gnu::target("avx2,f16c"), gnu::flatten]]
#else
#define TDE_HAS_AVX2 0
#endif

// Tells the vectoriser that no iteration of the next loop reads what another writes.
#ifdef __clang__
#define TDE_INDEPENDENT_ITERATIONS _Pragma("clang loop vectorize(assume_safety)")
#else
#define TDE_INDEPENDENT_ITERATIONS _Pragma("GCC ivdep")
#endif

namespace tde::copy {

/// Whether the processor has AVX2, and the portable path is not forced.
bool use_avx2();

/// The initial setting comes from the environment: TORCH_DLPACK_EXT_PORTABLE=1.
void force_portable(bool forced);

#if TDE_HAS_AVX2
template <auto Kernel, class... Args>
TDE_AVX2 auto compiled_for_avx2(Args... args) {
  return Kernel(args...);
}
#endif

/// A plain loop, as the compiler vectorised it for the best instruction set in use.
template <auto Kernel>
auto best_build() {
  return []<class Result, class... Args>(Result (*portable)(Args...)) {
#if TDE_HAS_AVX2
    if (use_avx2()) {
      return static_cast<Result (*)(Args...)>(&compiled_for_avx2<Kernel, Args...>);
    }
#endif
    return portable;
  }(Kernel);
}

}  // namespace tde::copy
