#include "assemble/nested/dense.h"

#include "assemble/nested/fill.h"
#include "assemble/nested/walk.h"

namespace tde {

Dims Rendering::result_shape(IntArrayRef data_shape) const {
  Dims shape(data_shape);
  for (size_t d = 0; d < order.size(); ++d) {
    shape[d] = data_shape[order[d]];
  }
  return shape;
}

Block Rendering::as_data(Block result) const {
  if (order.empty()) {
    return result;
  }
  Block block = result;
  for (size_t d = 0; d < order.size(); ++d) {
    block.shape[order[d]] = result.shape[d];
    block.strides[order[d]] = result.strides[d];
  }
  return block;
}

at::Tensor assemble_dense(WalkContext& context, py::handle data, IntArrayRef shape,
                          const Placement& placement, const Rendering& rendering) {
  return fill_result(context, rendering.result_shape(shape), placement, rendering.is_plain(),
                     bool(rendering.affine), [&](RowWriter* writer, const Block& result) {
                       if (writer == nullptr) {
                         infer_row(context, data, shape);
                         return false;
                       }
                       writer->allow_reading_back();
                       writer->aim(rendering.as_data(result), rendering.affine);
                       return write_row(context, data, shape, *writer);
                     });
}

}  // namespace tde
