// The kernels that a compiler does not find by itself. Each gives the same bits as its portable
// twin, and may be called only when use_avx2().
#pragma once

#include "copy/isa.h"
#include "copy/mover.h"

#if TDE_HAS_AVX2
namespace tde::copy::avx2 {

void float_to_half(std::byte* to, const std::byte* from, int64_t count);
void half_to_float(std::byte* to, const std::byte* from, int64_t count);
void float_to_bfloat16(std::byte* to, const std::byte* from, int64_t count);

/// Unpacks whole groups of 32 bits, and returns how many bits that was.
int64_t unpack_bits(std::byte* to, const std::byte* from, int64_t count);

/// Applies Mover::shuffle with each row as a group: channel reversal, mirrored pixels, no alpha.
void shuffle_pixels(const Mover& mover, std::byte* to, const std::byte* from, Extent extent);
/// Applies Mover::shuffle along each row: a reversed or stepped last dimension.
void shuffle_rows(const Mover& mover, std::byte* to, const std::byte* from, Extent extent);

/// See copy_bytes() in bytes.h.
void copy_bytes(std::byte* to, const std::byte* from, int64_t count);

/// Copies `bytes` past the caches, which spares reading the lines that it overwrites whole.
void stream(std::byte* to, const std::byte* from, int64_t bytes);
/// Orders what this thread has streamed before its later stores, as other threads see them.
void finish_streaming();

/// For elements of 1, 2, 4 or 8 bytes, in a tile of at least 16 bytes each way.
Mover::Kernel transpose_kernel(int64_t size);

}  // namespace tde::copy::avx2
#endif
