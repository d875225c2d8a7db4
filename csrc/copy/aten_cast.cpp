#include "copy/aten_cast.h"

#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include <algorithm>
#include <array>

namespace tde::copy {

bool suits_aten(const Target& to, const Input& from, int64_t count) {
  // Wrapping the memory in tensors takes microseconds, which only a long run repays.
  constexpr int64_t kLeastCount = int64_t{1} << 18;
  constexpr std::array<std::pair<ScalarType, ScalarType>, 6> kPairs{{
      {c10::kByte, c10::kFloat},
      {c10::kFloat, c10::kHalf},
      {c10::kFloat, c10::kDouble},
      {c10::kDouble, c10::kFloat},
      {c10::kInt, c10::kLong},
      {c10::kLong, c10::kInt},
  }};
  const ScalarType type = from.element.type;
  return count >= kLeastCount && from.element == Element{type} &&
         std::ranges::find(kPairs, std::pair{type, to.type}) != kPairs.end() &&
         reinterpret_cast<uintptr_t>(from.data) % size_of(type) == 0 &&
         reinterpret_cast<uintptr_t>(to.data) % size_of(to.type) == 0;
}

void aten_cast(std::byte* to, ScalarType to_type, const std::byte* from, ScalarType from_type,
               int64_t count) {
  const c10::impl::ForceDispatchKeyGuard hidden_from_modes(c10::DispatchKeySet{},
                                                           c10::DispatchKeySet{});
  const c10::InferenceMode no_autograd;
  const auto wrap = [count](const std::byte* data, ScalarType type) {
    return at::from_blob(const_cast<std::byte*>(data), {count}, at::dtype(type));
  };
  wrap(to, to_type).copy_(wrap(from, from_type));
}

}  // namespace tde::copy
