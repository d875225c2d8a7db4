#include "core/placement.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>

#include "core/reuse.h"
#include "core/segment_pool.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

thread_local Placement::Memory batch_memory = Placement::Memory::Reused;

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
  if (memory_ != Memory::Heap && memory_ != Memory::Pinned) {
    const size_t bytes = at::detail::computeStorageNbytesContiguous(shape, size_of(type));
    if (bytes >= (memory_ == Memory::Reused ? kLeastReused : 1)) {
      c10::Storage storage = memory_ == Memory::Reused ? reused_storage(bytes)
                             : memory_ == Memory::Shared
                                 ? shared_storage(bytes)
                                 : allocate_in_segment(static_cast<int64_t>(bytes));
      if (storage) {
        return tensor_over(std::move(storage), shape,
                           strides.empty() ? IntArrayRef(row_major_strides(shape, 1)) : strides,
                           type);
      }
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
  return settle(move(tensor, type, copy));
}

at::Tensor Placement::settle(at::Tensor result) const {
  if (memory_ == Memory::Pinned && result.is_cpu()) {
    return result.pin_memory();
  }
  const bool is_plain = result.is_cpu() && result.layout() == c10::kStrided &&
                        !result.is_nested() && !result.is_quantized() && !result.requires_grad() &&
                        !result.key_set().has(c10::DispatchKey::Python);
  if (memory_ == Memory::Segment && is_plain && is_plain_eager() && !is_in_own_segment(result) &&
      result.nbytes() <= result.storage().nbytes() && !compat::has_dimension_names(result) &&
      is_exact_tensor(wrap_tensor(result))) {
    const Dims strides = strides_of_copy(block_of(result, /*for_writing=*/false));
    return allocate(result.sizes(), result.scalar_type(), strides).copy_(result);
  }
  return result;
}

Placement::Memory Place::memory() const {
  return pin_memory ? Placement::Memory::Pinned : batch_memory;
}

BatchMemory::BatchMemory(Placement::Memory memory) : before_(std::exchange(batch_memory, memory)) {}

BatchMemory::~BatchMemory() {
  batch_memory = before_;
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
