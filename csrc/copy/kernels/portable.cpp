// The kernels that run on any processor, and that define the results of all the others.
#include <bit>

#include "copy/kernels/casts.h"
#include "copy/kernels/loops.h"
#include "copy/kernels/normal_loops.h"

namespace tde::copy {
namespace portable {
namespace {

struct Build {
  template <auto Loop>
  static auto of() {
    return Loop;
  }
};

int64_t unpack_bits(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
  for (; std::endian::native == std::endian::little && i + 8 <= count; i += 8) {
    // Repeat the byte eight times, keep bit k of copy k, and carry each into its byte's top bit.
    const uint64_t spread =
        (load<uint8_t>(from + i / 8) * 0x0101010101010101ULL) & 0x8040201008040201ULL;
    store(to + i, ((spread + 0x7F7F7F7F7F7F7F7FULL) >> 7U) & 0x0101010101010101ULL);
  }
  return i;
}

void copy_close_bytes(std::byte* to, const std::byte* from, int64_t count) {
  std::memcpy(to, from, count);
}

constexpr Kernels kTable{
    .find_cast = casts::find_cast<Build>,
    .find_byte_swap = loops::find_byte_swap<Build>,
    .find_range_test = loops::find_range_test<Build>,
    .find_move = loops::find_move<Build>,
    .unpack_bits = unpack_bits,
    .copy_close_bytes = copy_close_bytes,
    .stream = nullptr,
    .finish_streaming = nullptr,
    .find_normal_step = loops::find_normal_step<Build>,
    .find_channel_step = loops::find_channel_step<Build>,
};

}  // namespace
}  // namespace portable

const Kernels& portable_kernels() {
  return portable::kTable;
}

}  // namespace tde::copy
