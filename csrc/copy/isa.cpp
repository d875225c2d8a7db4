#include "copy/isa.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace tde::copy {
namespace {

bool processor_has_avx2() noexcept {
#if TDE_HAS_AVX2
  __builtin_cpu_init();
  return __builtin_cpu_supports("avx2") != 0;  // Every processor with AVX2 has F16C.
#else
  return false;
#endif
}

bool portable_requested() noexcept {
  const char* setting = std::getenv("TORCH_DLPACK_EXT_PORTABLE");
  return setting != nullptr && std::string_view(setting) == "1";
}

std::atomic<bool> avx2_chosen{processor_has_avx2() && !portable_requested()};

}  // namespace

bool use_avx2() {
  return avx2_chosen.load(std::memory_order_relaxed);
}

void force_portable(bool forced) {
  avx2_chosen = !forced && processor_has_avx2();
}

}  // namespace tde::copy
