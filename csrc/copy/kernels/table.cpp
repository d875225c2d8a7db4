#include "copy/kernels/table.h"

#include <atomic>
#include <cstdlib>
#include <string_view>

namespace tde::copy {
namespace {

const Kernels* choose_kernels(bool portable) {
  const Kernels* vector = portable ? nullptr : avx2_kernels();
  return vector != nullptr ? vector : &portable_kernels();
}

bool portable_requested() noexcept {
  const char* setting = std::getenv("TORCH_DLPACK_EXT_PORTABLE");
  return setting != nullptr && std::string_view(setting) == "1";
}

std::atomic<const Kernels*> chosen_kernels{choose_kernels(portable_requested())};

}  // namespace

const Kernels& kernels() {
  return *chosen_kernels.load(std::memory_order_relaxed);
}

void force_portable(bool forced) {
  chosen_kernels = choose_kernels(forced);
}

}  // namespace tde::copy
