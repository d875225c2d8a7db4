#include "assemble/batch/padding_writer.h"

#include "copy/engine.h"

namespace tde {

PaddingWriter::PaddingWriter(Block block, const ElementBytes& padding, bool pads_left,
                             copy::Runner runner)
    : block_(std::move(block)),
      pads_left_(pads_left),
      first_dense_(block_.ndim()),
      runner_(runner) {
  const int64_t size = size_of(block_.element.type);
  for (size_t i = 0; i < pattern_.size(); ++i) {
    pattern_[i] = padding[i & (size - 1)];
  }
  is_one_byte_ = std::ranges::count(pattern_, pattern_[0]) == std::ssize(pattern_);
  if (block_.empty()) {  // Nothing is written, and so no pointer need move.
    std::ranges::fill(block_.strides, 0);
  }
  for (int64_t stride = size; first_dense_ > 0 && block_.strides[first_dense_ - 1] == stride;) {
    stride *= block_.shape[--first_dense_];
  }
}

std::byte* PaddingWriter::frame(std::byte* cell, int64_t axis, IntArrayRef shape) const {
  cell = frame(cell, axis, shape[0]);
  for (int64_t d = 1; d < std::ssize(shape); ++d) {
    if (const int64_t gap = block_.shape[axis + d] - shape[d]; gap > 0) {
      const int64_t stride = block_.strides[axis + d];
      pad_slab(pads_left_ ? cell : cell + shape[d] * stride, axis, shape.slice(0, d), gap);
      cell += pads_left_ ? gap * stride : 0;
    }
  }
  return cell;
}

void PaddingWriter::pad_bytes(std::byte* start, int64_t bytes) const {
  if (is_one_byte_) {
    std::memset(start, std::to_integer<int>(pattern_[0]), bytes);
    return;
  }
  const auto pattern = pattern_;
  for (; bytes >= std::ssize(pattern); bytes -= std::ssize(pattern), start += pattern.size()) {
    store(start, pattern);
  }
  std::memcpy(start, pattern.data(), bytes);
}

void PaddingWriter::pad_slab(std::byte* start, int64_t axis, IntArrayRef outer, int64_t gap) const {
  Dims shape(IntArrayRef(block_.shape).slice(axis));
  *std::ranges::copy(outer, shape.begin()).out = gap;
  copy::fill(shape, {start, IntArrayRef(block_.strides).slice(axis), block_.element.type},
             pattern_.data(), runner_);
}

}  // namespace tde
