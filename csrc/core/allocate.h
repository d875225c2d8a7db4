// New host tensors, made below the dispatcher so that no mode sees them half filled.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/array_view.h"

namespace tde {

/// `strides` are in elements, and row-major if there are none.
at::Tensor allocate(IntArrayRef shape, ScalarType type, IntArrayRef strides = {},
                    bool pinned = false);

/// A tensor over the start of `storage`, with `strides` in elements.
at::Tensor tensor_over(c10::Storage storage, IntArrayRef shape, IntArrayRef strides,
                       ScalarType type);

/// Asks for huge pages under a large new block, which makes its first writes several times faster.
void advise_huge_pages(void* data, size_t bytes);

/// The strides, in elements, that torch gives a copy: the block's own if it is dense, and else
/// dense ones in the same order.
Dims strides_of_copy(const Block& block);

/// Dense strides, in elements, for dimensions listed outermost first.
Dims strides_in_order(IntArrayRef shape, IntArrayRef order);

/// Where a plain tensor's elements are. The pointer is const unless `for_writing`.
Block block_of(const at::Tensor& tensor, bool for_writing);

inline Target target_of(const Block& block) {
  return {block.data, block.strides, block.element.type};
}

}  // namespace tde
