// Block, the geometry of elements in one piece of memory, and arithmetic on shapes and strides.
#pragma once

#include <ATen/core/Tensor.h>

#include <string>

#include "copy/element.h"

namespace tde {

/// Far above any real array, and low enough that no later sum or change of type overflows.
constexpr int64_t kMaxBytes = int64_t{1} << 57;

/// Elements at regular distances in one piece of memory.
struct Block {
  std::byte* data = nullptr;
  Dims shape;
  Dims strides;  ///< In bytes, of any sign.
  Element element;

  [[nodiscard]] Input input() const { return {data, strides, element}; }
  [[nodiscard]] int64_t ndim() const { return static_cast<int64_t>(shape.size()); }
  [[nodiscard]] bool empty() const { return is_empty(shape); }
};

/// The bytes that a block touches, relative to its `data`: [low, high).
struct Span {
  int64_t low = 0;
  int64_t high = 0;

  [[nodiscard]] int64_t size() const { return high - low; }
};

Span span_of(const Block& block);

/// Reverses each dimension whose stride is negative, and returns those dimensions.
Dims make_strides_positive(Block& block);

/// Where a plain tensor's elements are. The pointer is const unless `for_writing`.
Block block_of(const at::Tensor& tensor, bool for_writing);

inline Target target_of(const Block& block) {
  return {block.data, block.strides, block.element.type};
}

/// The strides, in elements, that torch gives a copy: the block's own if it is dense, and else
/// dense ones in the same order.
Dims strides_of_copy(const Block& block);

/// Dense strides, in elements, for dimensions listed outermost first.
Dims strides_in_order(IntArrayRef shape, IntArrayRef order);

/// Strides for row-major order, in units of `size`. `shape` has been validated.
Dims row_major_strides(IntArrayRef shape, int64_t size);

/// "(2, 3)", as Python prints a shape.
std::string tuple_text(IntArrayRef values);
/// "[2][3]".
std::string index_text(IntArrayRef index);

}  // namespace tde
