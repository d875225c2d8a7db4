#include "assemble/nested/fill.h"

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/cat.h>

#include "runtime/torch_python.h"

namespace tde {
namespace {

/// Joins the deferred tensors and the stretches written between them. It works out of place, which
/// every tracer and transform can follow.
at::Tensor splice(const at::Tensor& written, const std::vector<DeferredTensor>& deferred,
                  c10::Device device, bool keeps_history) {
  // The host does not wait for the tensors on a device, and so must not for the rest either.
  const Placement placement = device.is_cpu() ? Placement() : PlaceOptions{device}.from(device);
  const ScalarType type = written.scalar_type();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<at::Tensor> pieces;
  const auto* start = static_cast<const std::byte*>(written.const_data_ptr());
  int64_t done = 0;
  const auto take_written = [&](int64_t end) {
    if (end > done) {
      at::Tensor piece = placement.allocate(end - done, type);
      std::memcpy(piece.mutable_data_ptr(), start + done * size_of(type), piece.nbytes());
      pieces.push_back(placement.deliver(std::move(piece)));
    }
  };
  for (const auto& [place, object] : deferred) {
    const int64_t first = place == nullptr ? done : (place - start) / size_of(type);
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
  return at::_unsafe_view(at::cat(pieces), written.sizes());
}

}  // namespace

at::Tensor fill_result(WalkContext& context, IntArrayRef shape, const Placement& placement,
                       bool is_in_order, bool normalises, Pass pass) {
  DtypeInference& dtype = context.dtype;
  if (!placement.needs_values()) {
    pass(nullptr, {});
    return placement.allocate_on_device(shape, dtype.type());
  }
  // If the data starts on a device, this is most likely never written, and not worth pinning.
  const Placement host =
      context.findings.starts_on_device && !placement.device().is_cpu() ? Placement() : placement;
  at::Tensor result;
  // Once the dtype is settled a pass either finishes or raises, so there are at most two.
  for (;; dtype.settle()) {
    if (normalises && c10::isComplexType(dtype.type())) {
      return {};
    }
    if (!result.defined() || dtype.type() != result.scalar_type()) {
      result.reset();
      result = host.allocate(shape, dtype.type());
    }
    RowWriter writer(dtype.type(), context.rules);
    writer.set_result(result, placement.device());
    if (pass(&writer, block_of(result, /*for_writing=*/true))) {
      writer.flush();
      if (context.precedent != nullptr && dtype.has_met() && !is_empty(shape)) {
        context.precedent->type = dtype.type();
      }
      if (writer.deferred().empty()) {
        return placement.deliver(std::move(result));
      }
      context.findings.met_deferred = true;
      return is_in_order ? splice(result, writer.deferred(), placement.device(),
                                  context.tensors.keeps_history)
                         : at::Tensor();
    }
  }
}

}  // namespace tde
