#include "copy/mover.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "copy/avx2.h"
#include "copy/bytes.h"
#include "copy/isa.h"

namespace tde::copy {
namespace {

using Kernel = Mover::Kernel;

struct Word128 {
  uint64_t low;
  uint64_t high;
};

template <class Word>
void move_one_by_one(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  Steps to_steps = mover.to;
  Steps from_steps = mover.from;
  if (extent.columns < 8 && extent.rows > extent.columns) {  // Keep the longer loop inside.
    std::swap(extent.rows, extent.columns);
    std::swap(to_steps.row, to_steps.column);
    std::swap(from_steps.row, from_steps.column);
  }
  for (int64_t row = 0; row < extent.rows; ++row) {
    std::byte* out = to + row * to_steps.row;
    const std::byte* in = from + row * from_steps.row;
#pragma GCC unroll 4
    for (int64_t column = 0; column < extent.columns; ++column) {
      store(out + column * to_steps.column, load<Word>(in + column * from_steps.column));
    }
  }
}

void move_rows(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    copy_bytes(to + row * mover.to.row, from + row * mover.from.row, extent.columns * mover.size);
  }
}

template <class Word>
void fill_rows(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    const auto word = load<Word>(from + row * mover.from.row);
    std::byte* out = to + row * mover.to.row;
    for (int64_t column = 0; column < extent.columns; ++column) {
      store(out + column * sizeof(Word), word);
    }
  }
}

/// Interleaved to planar: each row of the tile is a channel.
template <class Word, int Channels>
void split_channels(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  const int64_t plane = mover.to.row;
  TDE_INDEPENDENT_ITERATIONS
  for (int64_t pixel = 0; pixel < extent.columns; ++pixel) {
    for (int channel = 0; channel < Channels; ++channel) {
      store(to + channel * plane + pixel * sizeof(Word),
            load<Word>(from + (pixel * Channels + channel) * sizeof(Word)));
    }
  }
}

/// Planar to interleaved: each column of the tile is a channel.
template <class Word, int Channels>
void merge_channels(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  const int64_t plane = mover.from.column;
  TDE_INDEPENDENT_ITERATIONS
  for (int64_t pixel = 0; pixel < extent.rows; ++pixel) {
    for (int channel = 0; channel < Channels; ++channel) {
      store(to + (pixel * Channels + channel) * sizeof(Word),
            load<Word>(from + channel * plane + pixel * sizeof(Word)));
    }
  }
}

template <class Word, int Channels>
Kernel channel_kernel(Extent extent, Steps to, Steps from) {
  constexpr int64_t pixel = Channels * sizeof(Word);
  if (extent.rows == Channels && from.column == pixel) {
    return best_build<split_channels<Word, Channels>>();
  }
  if (extent.columns == Channels && to.row == pixel) {
    return best_build<merge_channels<Word, Channels>>();
  }
  return nullptr;
}

#if TDE_HAS_AVX2
/// Plans a shuffle of groups that are `step` bytes apart, each of `members` elements that are
/// `member_step` apart. False if one 16-byte load cannot serve at least two elements.
bool plan_shuffle(Shuffle& shuffle, int64_t size, int64_t members, int64_t member_step,
                  int64_t step) {
  constexpr int64_t kVector = 16;
  const int64_t lowest = std::min<int64_t>(0, (members - 1) * member_step);
  const int64_t width = (members - 1) * std::abs(member_step) + size;
  const int64_t packed = members * size;
  if (step == 0 || std::abs(step) > kVector || width > kVector || packed > kVector) {
    return false;
  }
  const auto ceil_div = [](int64_t a, int64_t b) { return (a + b - 1) / b; };
  shuffle.groups = std::min(kVector / packed, (kVector - width) / std::abs(step) + 1);
  shuffle.reach =
      std::max(ceil_div(kVector, packed), ceil_div(kVector - width, std::abs(step)) + 1);
  shuffle.load_offset = step > 0 ? lowest : lowest + width - kVector;
  shuffle.source_step = step;
  shuffle.target_step = packed;
  shuffle.indices = {};
  int64_t out = 0;
  for (int64_t group = 0; group < shuffle.groups; ++group) {
    for (int64_t member = 0; member < members; ++member) {
      for (int64_t byte = 0; byte < size; ++byte) {
        const int64_t at = group * step + member * member_step + byte - shuffle.load_offset;
        shuffle.indices.at(out++) = static_cast<uint8_t>(at);
      }
    }
  }
  return shuffle.groups * members > 1;
}
#endif

template <class Word>
Kernel choose_kernel(Mover& mover, Extent extent) {
  constexpr int64_t size = sizeof(Word);
  const Steps to = mover.to;
  const Steps from = mover.from;
  mover.one_by_one = move_one_by_one<Word>;
  if (to.column == size && from.column == size && extent.columns * size > 16) {
    return move_rows;
  }
  if (to.column != size || extent.rows * extent.columns < 32) {
    return mover.one_by_one;
  }
  if (from.column == 0 && extent.columns >= 8) {
    return fill_rows<Word>;
  }
  const bool transposed = from.row == size;
  if constexpr (size <= 8) {
    for (auto* find : {channel_kernel<Word, 2>, channel_kernel<Word, 3>, channel_kernel<Word, 4>}) {
      if (const Kernel kernel = transposed ? find(extent, to, from) : nullptr) {
        return kernel;
      }
    }
#if TDE_HAS_AVX2
    if (use_avx2()) {
      if (extent.columns <= 4 && to.row == extent.columns * size &&
          plan_shuffle(mover.shuffle, size, extent.columns, from.column, from.row)) {
        return avx2::shuffle_pixels;
      }
      if (transposed && std::min(extent.rows, extent.columns) * size >= 16) {
        return avx2::transpose_kernel(size);
      }
      if (extent.columns >= 16 && plan_shuffle(mover.shuffle, size, 1, 0, from.column)) {
        return avx2::shuffle_rows;
      }
    }
#endif
  }
  return mover.one_by_one;
}

void unpack_bits(std::byte* to, const std::byte* base, int64_t bit, int64_t step, int64_t count) {
  const auto one_bit = [&](int64_t i) {
    const int64_t at = bit + i * step;
    to[i] = (base[at / 8] >> (at % 8)) & std::byte{1};
  };
  int64_t i = 0;
  if (step == 1) {
    for (; i < count && (bit + i) % 8 != 0; ++i) {
      one_bit(i);
    }
#if TDE_HAS_AVX2
    if (use_avx2()) {
      i += avx2::unpack_bits(to + i, base + (bit + i) / 8, count - i);
    }
#endif
    for (; std::endian::native == std::endian::little && i + 8 <= count; i += 8) {
      // Repeat the byte eight times, keep bit k of copy k, and carry each into its byte's top bit.
      const uint64_t spread =
          (load<uint8_t>(base + (bit + i) / 8) * 0x0101010101010101ULL) & 0x8040201008040201ULL;
      store(to + i, ((spread + 0x7F7F7F7F7F7F7F7FULL) >> 7U) & 0x0101010101010101ULL);
    }
  }
  for (; i < count; ++i) {
    one_bit(i);
  }
}

}  // namespace

Mover::Mover(int64_t size, Extent largest, Steps to, Steps from) : size(size), to(to), from(from) {
  switch (size) {
    case 1:
      kernel = choose_kernel<uint8_t>(*this, largest);
      break;
    case 2:
      kernel = choose_kernel<uint16_t>(*this, largest);
      break;
    case 4:
      kernel = choose_kernel<uint32_t>(*this, largest);
      break;
    case 8:
      kernel = choose_kernel<uint64_t>(*this, largest);
      break;
    default:
      TORCH_INTERNAL_ASSERT(size == sizeof(Word128));
      kernel = choose_kernel<Word128>(*this, largest);
  }
}

void unpack(std::byte* to, const std::byte* base, int64_t offset, Steps from, Extent extent,
            const Element& element) {
  for (int64_t row = 0; row < extent.rows; ++row, to += extent.columns) {
    const int64_t start = offset + row * from.row;
    if (element.encoding == Encoding::Bits) {
      unpack_bits(to, base, element.detail + start, from.column, extent.columns);
      continue;
    }
    for (int64_t column = 0; column < extent.columns; ++column) {
      const std::byte* first = base + start + column * from.column;
      to[column] = (first[0] & std::byte{0x0F}) | (first[element.detail] << 4);
    }
  }
}

}  // namespace tde::copy
