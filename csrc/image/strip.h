// Some rows of one result, with the taps for them, and the ways to compute them.
#pragma once

#include "image/taps.h"

namespace tde::image {

/// About this many bytes of finished rows are delivered at a time.
constexpr int64_t kBandBytes = int64_t{16} << 10;

struct Strip {
  Strip(const Work& work, const Target& to, int64_t first, int64_t last);

  /// Copies finished rows to their place, which converts, permutes and normalises them while they
  /// are in cache. `row` counts from `first`. The target may lack the axis of a single channel.
  void deliver(int64_t row, int64_t count, const Input& rows) const;

  const Work& work;
  const Target& to;
  int64_t first;
  Taps down;
  Taps across;
  Pixels source;  ///< Just the columns that `across` has taps in, so it starts at across.low().
};

/// For uint8, in fixed point.
void blend_bytes(const Strip& strip);
/// For any other real type.
void blend_reals(const Strip& strip);

}  // namespace tde::image
