#include "sources/arrow/decimals.h"

#include <charconv>
#include <cmath>

#include "copy/engine.h"
#include "core/memory/placement.h"
#include "sources/arrow/abi.h"

namespace tde {
namespace {

/// An integer of up to 256 bits, with its least significant word first.
using Limbs = std::array<uint64_t, 4>;

/// The powers of ten that a double holds exactly.
constexpr auto kExactPowers = [] {
  std::array<double, 23> powers{1};
  for (size_t i = 1; i < powers.size(); ++i) {
    powers[i] = powers[i - 1] * 10;
  }
  return powers;
}();

/// Writes the magnitude out in decimal, since the parser of such text rounds correctly.
double scale_through_text(Limbs magnitude, int64_t scale) {
  constexpr int kGroupDigits = 18;
  constexpr uint64_t kGroup = 1'000'000'000'000'000'000;
  constexpr int kMostDigits = 5 * kGroupDigits;
  std::array<char, kMostDigits + 16> text{};
  char* const exponent = text.data() + kMostDigits;
  char* start = exponent;
  do {
    uint64_t rest = 0;
    for (auto limb = magnitude.rbegin(); limb != magnitude.rend(); ++limb) {
      if (const __uint128_t part = __uint128_t{rest} << 64 | *limb; part != 0) {
        *limb = static_cast<uint64_t>(part / kGroup);
        rest = static_cast<uint64_t>(part) - *limb * kGroup;
      }
    }
    for (int digit = 0; digit < kGroupDigits; ++digit, rest /= 10) {
      *--start = static_cast<char>('0' + rest % 10);
    }
  } while (magnitude != Limbs{});
  *exponent = 'e';
  const char* end = std::to_chars(exponent + 1, text.data() + text.size(), -scale).ptr;
  double value = scale > 0 ? 0 : HUGE_VAL;  // The parser leaves this if the text is out of range.
  std::from_chars(start, end, value);
  return value;
}

template <size_t kBytes>
double nearest_double(const std::byte* stored, int64_t scale) {
  const auto sign = static_cast<uint64_t>(int64_t{load<int8_t>(stored + kBytes - 1)} >> 63);
  Limbs limbs{sign, sign, sign, sign};
  std::memcpy(limbs.data(), stored, kBytes);
  const auto low = static_cast<int64_t>(limbs[0]);
  const bool is_exact = limbs[1] == sign && limbs[2] == sign && limbs[3] == sign &&
                        (limbs[0] ^ sign) < uint64_t{1} << 53;
  if (is_exact && std::abs(scale) < std::ssize(kExactPowers)) {
    // Both operands are exact, so the one operation rounds correctly.
    return scale >= 0 ? static_cast<double>(low) / kExactPowers[scale]
                      : static_cast<double>(low) * kExactPowers[-scale];
  }
  if (sign == 0) {
    return scale_through_text(limbs, scale);
  }
  bool carry = true;
  for (uint64_t& limb : limbs) {
    limb = ~limb + (carry ? 1 : 0);
    carry = carry && limb == 0;
  }
  return -scale_through_text(limbs, scale);
}

template <size_t kBytes>
void write_doubles(const Chunk& chunk, int64_t scale, double* out) {
  for (int64_t row = 0; row < chunk.length; ++row) {
    out[row] = nearest_double<kBytes>(chunk.data + row * kBytes, scale);
  }
}

}  // namespace

c10::DataPtr convert_decimals(Column& column) {
  int64_t bytes = 0;
  for (const Chunk& chunk : column.chunks) {
    bytes = arrow::product(1, bytes + arrow::product(chunk.length, sizeof(double)));
  }
  c10::DataPtr memory = Placement::allocate_bytes(bytes);
  const auto write_chunk = column.stride == 4    ? write_doubles<4>
                           : column.stride == 8  ? write_doubles<8>
                           : column.stride == 16 ? write_doubles<16>
                                                 : write_doubles<32>;
  for (const Chunk& chunk : column.chunks) {
    column.heaps.push_back({chunk.data});
  }
  const auto write = [&] {
    auto* out = static_cast<double*>(memory.get());
    for (Chunk& chunk : column.chunks) {
      write_chunk(chunk, column.scale, out);
      chunk.data = reinterpret_cast<const std::byte*>(std::exchange(out, out + chunk.length));
    }
  };
  bytes < copy::kLargeTraffic ? write() : without_gil(write);
  column.form = Column::Form::Numbers;
  column.element = {c10::kDouble};
  column.decimals = Column::Exact::Stored;
  column.decimal_bytes = std::exchange(column.stride, sizeof(double));
  return memory;
}

}  // namespace tde
