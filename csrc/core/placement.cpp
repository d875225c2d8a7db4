#include "core/placement.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include "core/reuse.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

c10::Storage shared_storage(size_t bytes) {
  static Imported new_shared("torch", "UntypedStorage._new_shared");
  return unpack_storage(new_shared.get()(bytes, py::arg("device") = "cpu"));
}

c10::Storage reused_storage(size_t bytes) {
  return {c10::Storage::use_byte_size_t(), bytes, allocate_reused(bytes), c10::GetCPUAllocator(),
          /*resizable=*/true};
}

}  // namespace

bool Placement::uploads_directly() const {
  return !device_.is_cpu() && memory_ == Memory::Heap && is_plain_eager();
}

at::Tensor Placement::allocate(IntArrayRef shape, ScalarType type, IntArrayRef strides) const {
  if (memory_ == Memory::Shared || memory_ == Memory::Reused) {
    const bool is_shared = memory_ == Memory::Shared;
    const size_t bytes = at::detail::computeStorageNbytesContiguous(shape, size_of(type));
    if (bytes >= (is_shared ? 1 : kLeastReused)) {
      return tensor_over(is_shared ? shared_storage(bytes) : reused_storage(bytes), shape,
                         strides.empty() ? IntArrayRef(row_major_strides(shape, 1)) : strides,
                         type);
    }
  }
  const bool pinned = memory_ == Memory::Pinned;
  if (const auto accelerator = pinned ? at::getAccelerator(/*checked=*/false) : std::nullopt) {
    initialize_device(*accelerator);
  }
  at::Tensor tensor = strides.empty() ? at::detail::empty_cpu(shape, type, pinned)
                                      : at::detail::empty_strided_cpu(shape, strides, type, pinned);
  if (!pinned) {
    advise_huge_pages(tensor.storage().mutable_data(), tensor.storage().nbytes());
  }
  return tensor;
}

at::Tensor Placement::deliver(at::Tensor filled) const {
  filled = announce(std::move(filled), /*shared=*/false);
  if (device_.is_cpu() && filled.is_cpu()) {
    return filled;
  }
  return move(filled, filled.scalar_type(), /*copy=*/false);
}

at::Tensor Placement::allocate_on_device(IntArrayRef shape, ScalarType type,
                                         IntArrayRef strides) const {
  const at::TensorOptions options = at::dtype(type).device(device_);
  return strides.empty() ? at::empty(shape, options) : at::empty_strided(shape, strides, options);
}

at::Tensor Placement::convert(const at::Tensor& tensor, ScalarType type, bool copy) const {
  at::Tensor result = move(tensor, type, copy);
  return memory_ == Memory::Pinned ? result.pin_memory() : result;
}

at::Tensor Placement::move(const at::Tensor& tensor, ScalarType type, bool copy) const {
  if (!copy && tensor.device() == device_ && tensor.scalar_type() == type && is_plain_eager()) {
    return tensor;
  }
  initialize_device(device_);
  at::Tensor result;
  without_gil([&] { result = tensor.to(device_, type, non_blocking_ && !device_.is_cpu(), copy); });
  return result;
}

at::Tensor tensor_over(c10::Storage storage, IntArrayRef shape, IntArrayRef strides,
                       ScalarType type) {
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(type));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(shape, strides);
  return tensor;
}

void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20U;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes - bytes % kHugePage, MADV_HUGEPAGE);  // Only advice: failure is harmless.
  }
#endif
}

}  // namespace tde
