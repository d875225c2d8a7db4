#include "copy/mover.h"

#include <algorithm>

#include "copy/bytes.h"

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
#pragma GCC unroll 4
    for (int64_t column = 0; column < extent.columns; ++column) {
      store(out + column * sizeof(Word), word);
    }
  }
}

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
  const Kernel special = size <= 8 ? kernels().find_move(mover, extent) : nullptr;
  return special != nullptr ? special : mover.one_by_one;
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
    i += kernels().unpack_bits(to + i, base + (bit + i) / 8, count - i);
  }
  for (; i < count; ++i) {
    one_bit(i);
  }
}

}  // namespace

Mover::Mover(int64_t size, Extent largest, Steps to, Steps from) : size(size), to(to), from(from) {
  kernel =
      size == sizeof(Word128)
          ? choose_kernel<Word128>(*this, largest)
          : visit_word(size, [&]<class Word>(Word) { return choose_kernel<Word>(*this, largest); });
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
