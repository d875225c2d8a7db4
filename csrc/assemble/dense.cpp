#include "assemble/dense.h"

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/cat.h>

#include "assemble/walk.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// Joins the deferred tensors and the stretches written between them. It works out of place, which
/// every tracer and transform can follow.
at::Tensor splice(const at::Tensor& written, const std::vector<DeferredTensor>& deferred,
                  c10::Device device, bool keeps_history) {
  const Placement placement(device);
  const ScalarType type = written.scalar_type();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<at::Tensor> pieces;
  int64_t done = 0;
  const auto take_written = [&](int64_t end) {
    if (end > done) {
      at::Tensor piece = placement.allocate(end - done, type);
      std::memcpy(piece.mutable_data_ptr(),
                  static_cast<const std::byte*>(written.const_data_ptr()) + done * size_of(type),
                  piece.nbytes());
      pieces.push_back(placement.deliver(std::move(piece)));
    }
  };
  for (const auto& [first, object] : deferred) {
    take_written(first);
    at::Tensor tensor = keeps_history ? unpack_tensor(object) : unpack_tensor(object).detach();
    if (tensor.is_quantized() || tensor.layout() != c10::kStrided) {
      tensor = tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense();
    }
    pieces.push_back(placement.convert(tensor.reshape(-1), type, /*copy=*/false));
    done = first + tensor.sym_numel().guard_int(__FILE__, __LINE__);
  }
  take_written(written.numel());
  // Not marked as a view, which autograd would restrict.
  at::Tensor result = at::_unsafe_view(at::cat(pieces), written.sizes());
  if (is_plain_eager()) {
    finish_queued_work(result.device());
  }
  return result;
}

}  // namespace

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

at::Tensor assemble_dense(Survey& survey, py::handle data, IntArrayRef shape,
                          const Placement& placement, const Rendering& rendering) {
  DtypeSearch& dtype = survey.dtype;
  const Dims result_shape = rendering.result_shape(shape);
  if (!placement.needs_values()) {
    infer_row(survey, data, shape);
    return placement.allocate_on_device(result_shape, dtype.type());
  }
  at::Tensor result = placement.allocate(result_shape, dtype.type());
  at::Tensor first_try;
  // Once the dtype is settled a walk either finishes or raises, so there are at most two.
  for (;; dtype.settle()) {
    if (rendering.affine && c10::isComplexType(dtype.type())) {
      return {};
    }
    RowWriter writer(dtype.type(), survey.rules);
    writer.aim(rendering.as_data(block_of(result, /*for_writing=*/true)), rendering.affine);
    writer.set_result(placement.device(), /*is_dense=*/rendering.is_plain());
    if (write_row(survey, data, shape, writer)) {
      writer.flush();
      if (writer.deferred().empty()) {
        return placement.deliver(std::move(result));
      }
      return rendering.is_plain()
                 ? splice(result, writer.deferred(), placement.device(), survey.keeps_history)
                 : at::Tensor();
    }
    if (survey.readings.any_stored()) {
      first_try = result;  // The second walk reads some of its sources back from here.
    }
    if (dtype.type() != result.scalar_type()) {
      result.reset();
      result = placement.allocate(result_shape, dtype.type());
    }
  }
}

}  // namespace tde
