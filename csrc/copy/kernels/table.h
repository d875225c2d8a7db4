// The inner loops of the copy engine, as one table of functions for each instruction set.
//
// The rest of the engine asks kernels() and never which processor it runs on. Every table gives the
// same bits as the portable one. To add an instruction set, write a file that fills in a table, and
// choose it in table.cpp.
#pragma once

#include "copy/mover.h"
#include "copy/range.h"

namespace tde::copy {

/// Changes `count` consecutive elements.
using Step = void (*)(std::byte* to, const std::byte* from, int64_t count);
/// Whether `count` consecutive values all lie in `range`.
using RangeTest = bool (*)(const std::byte* values, int64_t count, const Range& range);

/// The terms of (x * scale - mean) * factor. They point at doubles if the input is double, and else
/// at floats.
struct NormalTerms {
  double scale;
  const void* mean;
  const void* factor;
};
using NormalStep = void (*)(std::byte* to, const std::byte* from, int64_t count,
                            const NormalTerms& terms);

struct Kernels {
  /// Null if the pair needs no cast, or has to pass through a third type.
  Step (*find_cast)(ScalarType to, ScalarType from);
  Step (*find_byte_swap)(ScalarType type);
  /// Null unless `type` is one of C++'s own integer or floating types.
  RangeTest (*find_range_test)(ScalarType type);
  /// A kernel that rearranges tiles of up to `largest` faster than `mover.one_by_one`, or null. The
  /// target's rows are contiguous, and elements have at most 8 bytes. It may fill in
  /// `mover.shuffle`.
  Mover::Kernel (*find_move)(Mover& mover, Extent largest);

  /// Unpacks some leading multiple of eight of `count` bits into bytes, and returns how many.
  int64_t (*unpack_bits)(std::byte* to, const std::byte* from, int64_t count);
  /// Copies bytes to a target whose offset in its page is just past the source's.
  Step copy_close_bytes;
  /// Copies bytes past the caches, which spares reading the lines that it overwrites whole. Null if
  /// the instruction set cannot.
  Step stream;
  /// Orders what this thread has streamed before its later stores, as other threads see them.
  void (*finish_streaming)();

  /// `from` is uint8, float or double. The step writes doubles if `to` is double, and else floats
  /// that a cast can round to `to` as if in one go. If `varies`, each value has terms of its own.
  NormalStep (*find_normal_step)(ScalarType from, ScalarType to, bool varies);
  /// A step from bytes that are four apart, such as one channel of PIL's pixels, to floats.
  NormalStep (*find_channel_step)();
};

/// The best table that this processor can run, unless the portable one is forced.
const Kernels& kernels();

/// The initial setting comes from the environment: TORCH_DLPACK_EXT_PORTABLE=1.
void force_portable(bool forced);

const Kernels& portable_kernels();
/// Null unless the processor has AVX2.
const Kernels* avx2_kernels();

}  // namespace tde::copy
