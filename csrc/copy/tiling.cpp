#include "copy/tiling.h"

#include <cstdlib>
#include <utility>

namespace tde::copy {
namespace {

/// The bytes that a transposing tile reads or writes in one run. Shorter runs starve the
/// processor's prefetcher.
constexpr int64_t kTransposeRun = 512;
constexpr int64_t kWideExtent = 16;
/// Below this many elements, a tile costs more to start than to copy.
constexpr int64_t kTinyTile = 32;

}  // namespace

Tiling::Tiling(IntArrayRef shape, const Target& to, const Input& from, int64_t area)
    : k_origin_(to.affine.first) {
  const int64_t to_size = size_of(to.type);
  const int64_t from_size = size_of(from.element.type);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] > 1) {
      loops_.push_back(
          {shape[d], to.strides[d], from.strides[d], std::cmp_equal(d, to.affine.axis) ? 1 : 0});
    }
  }
  sort_and_merge();
  if (!loops_.empty()) {
    columns_ = loops_.pop_back_val();
  }
  const bool transposing = !loops_.empty() && choose_rows();

  tile_ = {rows_.extent, columns_.extent};
  const bool is_large = tile_.rows * tile_.columns > area;
  if (is_large && transposing && rows_.from == from_size && columns_.to == to_size &&
      std::min(tile_.rows, tile_.columns) >= kWideExtent && !is_packed(from.element) &&
      !to.affine) {
    tile_.rows = std::min({rows_.extent, kTransposeRun / to_size, kTransposeRun / 2});
    // The extra line keeps columns whose length is a power of two out of each other's cache sets.
    staging_pitch_ = tile_.rows * to_size + kCacheLine;
    tile_.columns = std::min({columns_.extent, kMostStagedColumns,
                              kStagingBytes / staging_pitch_ / kCacheLine * kCacheLine});
  } else if (is_large) {
    const int64_t least_rows = transposing ? std::min(rows_.extent, kTransposeRun / from_size) : 1;
    // Whole vectors, where a row has room for several.
    const int64_t room = area / least_rows;
    tile_.columns =
        std::min(columns_.extent, room >= 4 * kCacheLine ? room - room % kCacheLine : room);
    tile_.rows = std::min(rows_.extent, area / tile_.columns);
  } else if (loops_.empty()) {
    return;
  }
  for (auto [axis, length] : {std::pair{rows_, tile_.rows}, std::pair{columns_, tile_.columns}}) {
    const int64_t tiles = (axis.extent + length - 1) / length;
    loops_.push_back(tiles > 1 ? Axis{tiles, axis.to * length, axis.from * length, axis.k * length}
                               : Axis{});
  }
  for (const Axis& loop : loops_) {
    count_ *= loop.extent;
  }
}

void Tiling::reverse(Axis& axis) {
  to_origin_ += (axis.extent - 1) * axis.to;
  from_origin_ += (axis.extent - 1) * axis.from;
  k_origin_ += (axis.extent - 1) * axis.k;
  axis.k = -axis.k;
  axis.to = -axis.to;
  axis.from = -axis.from;
}

void Tiling::sort_and_merge() {
  for (Axis& axis : loops_) {
    if (axis.to < 0 && axis.k == 0) {  // Along a row, k must go up.
      reverse(axis);
    }
  }
  if (loops_.size() < 2) {
    return;
  }
  std::sort(loops_.begin(), loops_.end(),
            [](const Axis& a, const Axis& b) { return std::abs(a.to) > std::abs(b.to); });
  size_t kept = 0;
  for (size_t d = 1; d < loops_.size(); ++d) {
    Axis& outer = loops_[kept];
    const Axis inner = loops_[d];
    if (outer.to == inner.to * inner.extent && outer.from == inner.from * inner.extent &&
        outer.k == 0 && inner.k == 0) {
      outer = {outer.extent * inner.extent, inner.to, inner.from};
    } else {
      loops_[++kept] = inner;
    }
  }
  loops_.resize(kept + 1);
}

/// Moves one of the loops into `rows_`. Returns whether the source runs along it.
bool Tiling::choose_rows() {
  auto* chosen = &loops_.back();
  int64_t shortest = std::abs(columns_.from);
  for (Axis& axis : loops_) {
    if (axis.from != 0 && std::abs(axis.from) < shortest) {
      shortest = std::abs(axis.from);
      chosen = &axis;
    }
  }
  if (chosen->extent * columns_.extent < kTinyTile) {
    chosen = std::max_element(loops_.begin(), loops_.end(),
                              [](const Axis& a, const Axis& b) { return a.extent < b.extent; });
  }
  rows_ = *chosen;
  loops_.erase(chosen);
  const bool transposing = rows_.from != 0 && std::abs(rows_.from) < std::abs(columns_.from);
  if (transposing && rows_.from < 0) {
    reverse(rows_);
  }
  return transposing;
}

}  // namespace tde::copy
