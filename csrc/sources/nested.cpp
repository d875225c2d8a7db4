#include "sources/nested.h"

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>

#include "core/allocate.h"
#include "core/modes.h"
#include "core/streams.h"
#include "core/torch_python.h"

namespace tde {
namespace {

/// Joins the natively written stretches and the holes between them, out of place, which every
/// tracer and transform can follow.
at::Tensor fill_holes(const at::Tensor& written, const std::vector<Hole>& holes,
                      c10::Device device) {
  const ScalarType type = written.scalar_type();
  const c10::impl::ExcludeDispatchKeyGuard no_autocast(c10::autocast_dispatch_keyset);
  std::vector<at::Tensor> pieces;
  int64_t done = 0;
  const auto take_written = [&](int64_t end) {
    if (end > done) {
      at::Tensor piece = allocate(end - done, type);
      std::memcpy(piece.mutable_data_ptr(),
                  static_cast<const std::byte*>(written.const_data_ptr()) + done * size_of(type),
                  piece.nbytes());
      pieces.push_back(publish(std::move(piece), device, /*shared=*/false));
    }
  };
  for (const Hole& hole : holes) {
    take_written(hole.first);
    at::Tensor tensor = unpack_tensor(hole.tensor).detach();
    if (tensor.is_quantized() || tensor.layout() != c10::kStrided) {
      tensor = tensor.is_quantized() ? tensor.dequantize() : tensor.to_dense();
    }
    pieces.push_back(convert_tensor(tensor.reshape(-1), device, type, /*copy=*/false));
    done = hole.first + tensor.sym_numel().guard_int(__FILE__, __LINE__);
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

at::Tensor build_nested(Walker& walker, std::optional<c10::Device> device, Allocator allocate) {
  const std::optional<c10::Device> found = walker.discover();
  return write_nested(walker, device.value_or(found.value_or(c10::kCPU)), allocate);
}

at::Tensor write_nested(Walker& walker, c10::Device device, Allocator allocate) {
  if (device.is_meta()) {
    walker.walk(Pass::Infer);
    return at::empty(walker.shape(), at::dtype(walker.type()).device(device));
  }
  if (!device.is_cpu()) {
    walker.keep_device_tensors();
  }
  const auto write = [&](const at::Tensor& into) {
    return walker.walk(Pass::Write, static_cast<std::byte*>(into.mutable_data_ptr()),
                       row_major_strides(walker.shape(), size_of(walker.type())));
  };
  at::Tensor result = allocate(walker.shape(), walker.type());
  if (!write(result)) {
    const at::Tensor first = walker.reads_back() ? result : at::Tensor();
    if (walker.type() != result.scalar_type()) {
      result.reset();
      result = allocate(walker.shape(), walker.type());
    }
    write(result);
  }
  if (!walker.holes().empty()) {
    return fill_holes(result, walker.holes(), device);
  }
  return publish(std::move(result), device, /*shared=*/false);
}

}  // namespace tde
