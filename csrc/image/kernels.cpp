#include "image/kernels.h"

#include "copy/kernels/table.h"

namespace tde::image {
namespace {

constexpr int32_t kHalfLevel = 1 << (kWeightBits - 1);

int32_t whole_weight(const int16_t* weights, int64_t tap, int64_t group) {
  const int16_t* const low = weights + place_of_low_half(tap, group);
  return low[0] + low[group] * 65536;
}

std::byte level_of(int32_t sum) {
  return static_cast<std::byte>(std::clamp(sum >> kWeightBits, 0, 255));
}

void portable_down(std::byte* to, int64_t count, const DownPass& pass) {
  std::array<int32_t, 256> sums;
  for (int64_t done = 0; done < count; done += std::ssize(sums)) {
    const int64_t length = std::min(count - done, std::ssize(sums));
    sums.fill(kHalfLevel);
    for (int64_t tap = 0; tap < pass.taps; ++tap) {
      const std::byte* const row = pass.rows[tap] + done;
      const int32_t weight = whole_weight(pass.weights, tap, 2);
      for (int64_t i = 0; i < length; ++i) {
        sums[i] += weight * load<uint8_t>(row + i);
      }
    }
    std::transform(sums.begin(), sums.begin() + length, to + done, level_of);
  }
}

template <int Values>
void portable_across(const RowGroup rows, const AcrossPass pass) {
  for (int64_t x = 0; x < pass.count; ++x) {
    std::array<int32_t, kRowsAtOnce * Values> sums;
    sums.fill(kHalfLevel);
    for (int64_t tap = 0; tap < pass.taps; ++tap) {
      const int32_t weight = whole_weight(pass.weights + 2 * x * pass.taps, tap, pass.group());
      const int64_t at = pass.starts[x] + tap * pass.pitch;
      for (int i = 0; i < std::ssize(sums); ++i) {
        sums[i] += weight * load<uint8_t>(rows.from[i / Values] + at + i % Values);
      }
    }
    for (int i = 0; i < std::ssize(sums); ++i) {
      rows.to[i / Values][x * Values + i % Values] = level_of(sums[i]);
    }
  }
}

}  // namespace

constexpr Kernels kPortableKernels{
    .down = portable_down, .across = [](const RowGroup& rows, const AcrossPass& pass) {
      (pass.pitch == 1 ? portable_across<1> : portable_across<4>)(rows, pass);
    }};

const Kernels& kernels() {
#ifdef __x86_64__
  if (&copy::kernels() == copy::avx2_kernels()) {
    return kAvx2Kernels;
  }
#endif
  return kPortableKernels;
}

}  // namespace tde::image
