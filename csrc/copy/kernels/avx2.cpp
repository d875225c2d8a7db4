// The kernels for x86-64 processors with AVX2: the plain loops compiled for it, and written-out
// versions of those that a compiler does not find by itself.
#include "copy/kernels/loops.h"
#include "copy/kernels/normal_loops.h"

#ifdef __x86_64__
#include <algorithm>

#include "copy/kernels/avx2.h"

namespace tde::copy::avx2 {
namespace {

/// Shuffles groups while both 16-byte accesses stay inside the run. Returns how many it did.
TDE_AVX2 inline int64_t shuffle_run(const Shuffle& shuffle, std::byte* to, const std::byte* from,
                                    int64_t count) {
  const __m128i indices = load128(reinterpret_cast<const std::byte*>(shuffle.indices.data()));
  const int64_t groups = shuffle.groups;
  const int64_t last = count - shuffle.reach;
  const int64_t source_step = shuffle.source_step;
  const int64_t target_step = shuffle.target_step;
  const int64_t load_offset = shuffle.load_offset;
  int64_t done = 0;
#pragma GCC unroll 4
  for (; done <= last; done += groups) {
    const __m128i bytes = load128(from + (done * source_step + load_offset));
    store128(to + done * target_step, _mm_shuffle_epi8(bytes, indices));
  }
  return done;
}

template <int Size>
TDE_AVX2 inline void zip(__m256i a, __m256i b, __m256i& low, __m256i& high) {
  if constexpr (Size == 1) {
    low = _mm256_unpacklo_epi8(a, b);
    high = _mm256_unpackhi_epi8(a, b);
  } else if constexpr (Size == 2) {
    low = _mm256_unpacklo_epi16(a, b);
    high = _mm256_unpackhi_epi16(a, b);
  } else if constexpr (Size == 4) {
    low = _mm256_unpacklo_epi32(a, b);
    high = _mm256_unpackhi_epi32(a, b);
  } else {
    low = _mm256_unpacklo_epi64(a, b);
    high = _mm256_unpackhi_epi64(a, b);
  }
}

/// Writes 16 / Size rows, each of `Halves` times 16 bytes. Each half of the registers holds its
/// own square, which log2(n) rounds of zipping line i with line i + n/2 transpose.
template <int Size, int Halves>
TDE_AVX2 inline void transpose_strip(std::byte* to, int64_t to_row, const std::byte* from,
                                     int64_t from_column) {
  constexpr int n = 16 / Size;
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector type's alignment attribute.
  __m256i lines[n];
  __m256i zipped[n];
  // NOLINTEND(modernize-avoid-c-arrays)
#pragma GCC unroll 16
  for (int i = 0; i < n; ++i) {
    lines[i] = _mm256_zextsi128_si256(load128(from + i * from_column));
    if constexpr (Halves == 2) {
      lines[i] = _mm256_inserti128_si256(lines[i], load128(from + (i + n) * from_column), 1);
    }
  }
#pragma GCC unroll 4
  for (int round = 1; round < n; round *= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < n / 2; ++i) {
      zip<Size>(lines[i], lines[i + n / 2], zipped[2 * i], zipped[2 * i + 1]);
    }
#pragma GCC unroll 16
    for (int i = 0; i < n; ++i) {
      lines[i] = zipped[i];
    }
  }
#pragma GCC unroll 16
  for (int i = 0; i < n; ++i) {
    if constexpr (Halves == 2) {
      store256(to + i * to_row, lines[i]);
    } else {
      store128(to + i * to_row, _mm256_castsi256_si128(lines[i]));
    }
  }
}

template <int Size, int Halves>
TDE_AVX2 inline void transpose_strips(const Mover& mover, std::byte* to, const std::byte* from,
                                      Extent extent) {
  constexpr int64_t rows = 16 / Size;
  constexpr int64_t columns = Halves * rows;
  const int64_t to_row = mover.to.row;
  const int64_t from_column = mover.from.column;
  // A strip that would cross the edge is moved back to end on it, and writes some values twice.
  for (int64_t next_row = 0; next_row < extent.rows; next_row += rows) {
    const int64_t row = std::min(next_row, extent.rows - rows);
    for (int64_t next_column = 0; next_column < extent.columns; next_column += columns) {
      const int64_t column = std::min(next_column, extent.columns - columns);
      if (next_column * Size % kCacheLine == 0 &&
          row + 2 * rows <= extent.rows) {  // The next strip's lines.
        for (int64_t i = rows; i < 2 * rows; ++i) {
          __builtin_prefetch(to + (row + i) * to_row + column * Size, 1);
        }
      }
      transpose_strip<Size, Halves>(to + row * to_row + column * Size, to_row,
                                    from + column * from_column + row * Size, from_column);
    }
  }
}

/// Needs a tile of at least 16 bytes each way to gain anything.
template <int Size>
TDE_AVX2 void transpose(const Mover& mover, std::byte* to, const std::byte* from, Extent extent) {
  if (std::min(extent.rows, extent.columns) < 16 / Size) {
    mover.one_by_one(mover, to, from, extent);
  } else if (extent.columns < 32 / Size) {
    transpose_strips<Size, 1>(mover, to, from, extent);
  } else {
    transpose_strips<Size, 2>(mover, to, from, extent);
  }
}

TDE_AVX2 int64_t unpack_bits(std::byte* to, const std::byte* from, int64_t count) {
  const __m256i byte_of_lane =
      _mm256_setr_epi64x(0, 0x0101010101010101, 0x0202020202020202, 0x0303030303030303);
  const __m256i bit_of_lane = _mm256_set1_epi64x(static_cast<int64_t>(0x8040201008040201ULL));
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + 32 <= count; i += 32) {
    const __m256i word = _mm256_set1_epi32(load<int32_t>(from + i / 8));
    const __m256i bits = _mm256_and_si256(_mm256_shuffle_epi8(word, byte_of_lane), bit_of_lane);
    store256(to + i, _mm256_min_epu8(bits, _mm256_set1_epi8(1)));
  }
  return i + portable_kernels().unpack_bits(to + i, from + i / 8, count - i);
}

/// Applies Mover::shuffle with each row as a group: channel reversal, mirrored pixels, no alpha.
TDE_AVX2 void shuffle_pixels(const Mover& mover, std::byte* to, const std::byte* from,
                             Extent extent) {
  const int64_t done = shuffle_run(mover.shuffle, to, from, extent.rows);
  mover.one_by_one(mover, to + done * mover.to.row, from + done * mover.from.row,
                   {extent.rows - done, extent.columns});
}

/// Applies Mover::shuffle along each row: a reversed or stepped last dimension.
TDE_AVX2 void shuffle_rows(const Mover& mover, std::byte* to, const std::byte* from,
                           Extent extent) {
  int64_t done = 0;
  for (int64_t row = 0; row < extent.rows; ++row) {
    done = shuffle_run(mover.shuffle, to + row * mover.to.row, from + row * mover.from.row,
                       extent.columns);
  }
  mover.one_by_one(mover, to + done * mover.to.column, from + done * mover.from.column,
                   {extent.rows, extent.columns - done});
}

TDE_AVX2 void copy_close_bytes(std::byte* to, const std::byte* from, int64_t count) {
  int64_t i = 0;
  for (; i + 128 <= count; i += 128) {
    // Loading all four first keeps them from waiting on stores to the same page offset.
    const __m256i first = load256(from + i);
    const __m256i second = load256(from + i + 32);
    const __m256i third = load256(from + i + 64);
    const __m256i fourth = load256(from + i + 96);
    store256(to + i, first);
    store256(to + i + 32, second);
    store256(to + i + 64, third);
    store256(to + i + 96, fourth);
  }
  std::memcpy(to + i, from + i, count - i);
}

TDE_AVX2 void stream(std::byte* to, const std::byte* from, int64_t bytes) {
  int64_t i = std::min(bytes, static_cast<int64_t>(-reinterpret_cast<uintptr_t>(to) % kCacheLine));
  std::memcpy(to, from, i);
  for (; i + kCacheLine <= bytes; i += kCacheLine) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i), load256(from + i));
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to + i + 32), load256(from + i + 32));
  }
  std::memcpy(to + i, from + i, bytes - i);
}

void finish_streaming() {
  _mm_sfence();
}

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

Mover::Kernel find_move(Mover& mover, Extent largest) {
  if (const Mover::Kernel kernel = find_channel_move(mover, largest)) {
    return kernel;
  }
  if (const Mover::Kernel kernel = loops::find_move<Build>(mover, largest)) {
    return kernel;
  }
  const int64_t size = mover.size;
  const Steps from = mover.from;
  if (largest.columns <= 4 && mover.to.row == largest.columns * size &&
      plan_shuffle(mover.shuffle, size, largest.columns, from.column, from.row)) {
    return shuffle_pixels;
  }
  if (from.row == size && std::min(largest.rows, largest.columns) * size >= 16) {
    return visit_word(size,
                      []<class Word>(Word) -> Mover::Kernel { return transpose<sizeof(Word)>; });
  }
  return largest.columns >= 16 && plan_shuffle(mover.shuffle, size, 1, 0, from.column)
             ? shuffle_rows
             : nullptr;
}

constexpr Kernels kTable{
    .find_cast = find_cast,
    .find_byte_swap = loops::find_byte_swap<Build>,
    .find_range_test = loops::find_range_test<Build>,
    .find_move = find_move,
    .unpack_bits = unpack_bits,
    .copy_close_bytes = copy_close_bytes,
    .stream = stream,
    .finish_streaming = finish_streaming,
    .find_normal_step = loops::find_normal_step<Build>,
    .find_channel_step = loops::find_channel_step<Build>,
};

}  // namespace
}  // namespace tde::copy::avx2
#endif

const tde::copy::Kernels* tde::copy::avx2_kernels() {
#ifdef __x86_64__
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") != 0) {  // Every processor with AVX2 has F16C.
    return &avx2::kTable;
  }
#endif
  return nullptr;
}
