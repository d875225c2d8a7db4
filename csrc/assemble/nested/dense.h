// Makes one dense tensor of nested sequences, or of a single Python number.
#pragma once

#include "assemble/nested/discover_shape.h"
#include "core/memory/placement.h"

namespace tde {

/// What is done to the data on its way into the result.
struct Rendering {
  Dims order;       ///< The data's axis for each of the result's. Empty if they are the same.
  Affine affine{};  ///< Its axis is one of the data's.

  [[nodiscard]] bool is_plain() const { return order.empty() && !affine; }
  [[nodiscard]] Dims result_shape(IntArrayRef data_shape) const;
  /// The same memory as `result`, with its axes in the data's order.
  [[nodiscard]] Block as_data(Block result) const;
  /// For the copy engine. `block` is from as_data(), and must outlive the result.
  [[nodiscard]] Target target(const Block& block) const {
    return {block.data, block.strides, block.element.type, /*through_double=*/false, affine};
  }
};

/// `shape` is the one discovered for `data`, or else one that `data` is required to have. The
/// result is undefined if the rendering is not plain, and the data turns out to be complex or to
/// hold tensors that only ATen can read.
at::Tensor assemble_dense(WalkContext& context, py::handle data, IntArrayRef shape,
                          const Placement& placement, const Rendering& rendering = {});

}  // namespace tde
