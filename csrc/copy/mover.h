// Changes of layout over one two-dimensional tile. Values pass through bit for bit.
#pragma once

#include <array>

#include "copy/element.h"

namespace tde::copy {

constexpr int64_t kCacheLine = 64;

struct Extent {
  int64_t rows;
  int64_t columns;
};

/// The distance in bytes to the next row and to the next column.
struct Steps {
  int64_t row;
  int64_t column;
};

/// One byte shuffle that gathers several small groups (pixels) into consecutive output.
struct Shuffle {
  std::array<uint8_t, 16> indices;
  int64_t groups;       ///< Groups that one shuffle completes.
  int64_t reach;        ///< Groups that must remain for its 16-byte load and store to be inside.
  int64_t load_offset;  ///< From the first group's address to the load's.
  int64_t source_step;  ///< Between groups in the source.
  int64_t target_step;  ///< Between groups in the target.
};

/// Picks the kernel for one layout once, and applies it to any number of tiles.
struct Mover {
  using Kernel = void (*)(const Mover&, std::byte* to, const std::byte* from, Extent);

  Mover() = default;
  /// Tiles may be smaller than `largest`, but not along an axis of four or fewer.
  Mover(int64_t size, Extent largest, Steps to, Steps from);

  void operator()(std::byte* target, const std::byte* source, Extent extent) const {
    kernel(*this, target, source, extent);
  }

  Kernel kernel;
  Kernel one_by_one;  ///< Moves any layout; vector kernels leave their edges to it.
  int64_t size;
  Steps to;
  Steps from;
  Shuffle shuffle;
};

/// Unpacks a tile of Bits or PaddedPairs, which starts `offset` stride units past `base`, into
/// consecutive bytes.
void unpack(std::byte* to, const std::byte* base, int64_t offset, Steps from, Extent extent,
            const Element& element);

}  // namespace tde::copy
