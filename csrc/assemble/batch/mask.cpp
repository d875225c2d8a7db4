#include "assemble/batch/mask.h"

#include <ATen/ops/equal.h>

#include "copy/engine.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

/// The shape of the mask that RowSource::mark() writes.
Dims marked_shape(const BatchShape& batch) {
  Dims shape = batch.shape();
  for (int64_t axis = 0; axis < batch.ndim(); ++axis) {
    shape[axis] = batch.is_in_mask(axis) ? shape[axis] : 1;
  }
  return shape;
}

}  // namespace

at::Tensor deliver_lengths(const Placement& placement, at::Tensor filled) {
  const c10::Device device = placement.device();
  if (device.is_cpu() || !is_plain_eager() || !is_capturing(device.type())) {
    return placement.deliver(std::move(filled));
  }
  at::Tensor result = placement.allocate_on_device(filled.sizes(), filled.scalar_type());
  upcall::fill_runs(wrap_tensor(result), wrap_tensor(std::move(filled)));
  return result;
}

at::Tensor mark_values(RowSource& rows, const BatchShape& batch, const Rendering& rendering,
                       bool pads_left, const Placement& placement) {
  at::Tensor mask =
      placement.allocate(rendering.result_shape(marked_shape(batch)), ScalarType::Bool);
  if (mask.numel() > 0) {
    rows.mark(rendering.as_data(block_of(mask, /*for_writing=*/true)), pads_left);
  }
  return mask;
}

at::Tensor make_mask(RowSource& rows, const BatchShape& batch, const Rendering& rendering,
                     bool pads_left, const Placement& placement) {
  const Dims whole = rendering.result_shape(marked_shape(batch));
  Dims shape;
  Dims others;
  for (int64_t d = 0; d < batch.ndim(); ++d) {
    const int64_t axis = rendering.order.empty() ? d : rendering.order[d];
    if (axis == 0 || batch.is_ragged(axis)) {
      shape.push_back(whole[d]);
    } else if (whole[d] != 1) {
      others.push_back(d);
    }
  }
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, ScalarType::Bool);
  }
  at::Tensor mask = mark_values(rows, batch, rendering, pads_left, placement);
  if (!others.empty()) {
    const HiddenFromModes hidden;
    const at::Tensor any = mask.any(others, /*keepdim=*/true);
    if (!at::equal(any.expand_as(mask), mask)) {
      fail(PyExc_ValueError,
           "cannot make a mask, as lengths differ inside a sample along an axis that the mask "
           "lacks; "
           "add that axis to dim");
    }
    mask = placement.allocate(any.sizes(), ScalarType::Bool).copy_(any);
  }
  mask.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return deliver_lengths(placement, std::move(mask));
}

void mark_true(std::byte* start, IntArrayRef shape, IntArrayRef strides) {
  constexpr std::byte kTrue{1};
  const auto is_one = [](int64_t extent) { return extent == 1; };
  if (strides[0] == 1 && std::ranges::all_of(shape.slice(1), is_one)) {
    std::fill_n(start, shape[0], kTrue);
  } else {
    copy::fill(shape, {start, strides, ScalarType::Bool}, &kTrue, nullptr);
  }
}

}  // namespace tde
