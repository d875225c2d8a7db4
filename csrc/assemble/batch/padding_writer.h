// The memory of a padded result. It says where each row's values go, and writes the padding around
// them, so that every element is written once. Several threads may use one writer.
#pragma once

#include "assemble/nested/fill_value.h"
#include "copy/schedule.h"

namespace tde {

class PaddingWriter {
 public:
  /// `block` has its axes in the order in which the data is walked. A `runner` is for large gaps.
  PaddingWriter(Block block, const ElementBytes& padding, bool pads_left, copy::Runner runner);

  [[nodiscard]] const Block& block() const { return block_; }
  /// Whether this axis and all after it are one row-major run.
  [[nodiscard]] bool is_dense(int64_t axis) const { return axis >= first_dense_; }

  /// `cell` is the start of the part of the block whose axes are `axis` and those after it. Pads
  /// that part along `axis` around `length` items, and returns where the first of them goes.
  std::byte* frame(std::byte* cell, int64_t axis, int64_t length) const {
    const int64_t gap = block_.shape[axis] - length;
    if (gap == 0) {
      return cell;
    }
    const int64_t stride = block_.strides[axis];
    std::byte* const start = pads_left_ ? cell : cell + length * stride;
    if (is_dense(axis) && gap * stride < copy::kLargeTraffic) {
      pad_bytes(start, gap * stride);
    } else {
      pad_slab(start, axis, {}, gap);
    }
    return pads_left_ ? cell + gap * stride : cell;
  }
  /// The same around an array of `shape`, which has all the part's axes. Returns the array's place.
  [[nodiscard]] std::byte* frame(std::byte* cell, int64_t axis, IntArrayRef shape) const;

 private:
  void pad_bytes(std::byte* start, int64_t bytes) const;
  /// Pads `outer` items along the axes from `axis` on, `gap` along the next, and all of the rest.
  void pad_slab(std::byte* start, int64_t axis, IntArrayRef outer, int64_t gap) const;

  Block block_;
  std::array<std::byte, 32> pattern_{};  ///< The padding, repeated.
  bool is_one_byte_;
  bool pads_left_;
  int64_t first_dense_;
  copy::Runner runner_;
};

}  // namespace tde
