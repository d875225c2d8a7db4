#include "core/memory/placement.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/core/CachingHostAllocator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>
#include <sys/mman.h>

#include "core/memory/batch_cache.h"
#include "core/memory/segment_pool.h"
#include "core/model/plain_tensor.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

thread_local BatchMemory* batch_memory = nullptr;

/// A constructor's smaller result is sent as fast from any memory.
constexpr size_t kLeastStaged = size_t{256} << 10U;
/// torch never returns pinned memory to the system, so a larger result is not worth what it would
/// hold.
constexpr size_t kMostStaged = size_t{1} << 30U;

/// Asks for huge pages under a large new block, which makes its first writes several times faster.
void advise_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20U;
  if (bytes >= 2 * kHugePage && std::align(kHugePage, kHugePage, data, bytes) != nullptr) {
    madvise(data, bytes - bytes % kHugePage, MADV_HUGEPAGE);  // Only advice: failure is harmless.
  }
#endif
}

/// The allocator of pinned memory for a result of this size that is bound for `device`, or null.
c10::Allocator* staging_allocator(c10::Device device, size_t bytes, bool is_batch) {
  if (device.is_cpu() || device.is_meta() || bytes < (is_batch ? 1 : kLeastStaged) ||
      bytes > kMostStaged || !(is_plain_eager() || (is_only_observed() && !is_faking()))) {
    return nullptr;
  }
  initialize_device(device);
  c10::Allocator* allocator = at::getHostAllocator(device.type());
  return allocator == nullptr || is_capturing(device.type()) ? nullptr : allocator;
}

bool may_be_copied(const at::Tensor& tensor) {
  return tensor.is_cpu() && is_plain_eager() && is_only_values(wrap_tensor(tensor));
}

at::Tensor copy_to_host_memory(const Placement& placement, const at::Tensor& tensor,
                               ScalarType type) {
  const Dims strides = strides_of_copy(block_of(tensor, /*for_writing=*/false));
  at::Tensor copy = placement.allocate(tensor.sizes(), type, strides);
  without_gil([&] { copy.copy_(tensor); });
  return copy;
}

c10::Storage shared_storage(size_t bytes) {
  static Imported new_shared("torch", "UntypedStorage._new_shared");
  return unpack_storage(new_shared.get()(bytes, py::arg("device") = "cpu"));
}

}  // namespace

bool Placement::uploads_directly() const {
  return !device_.is_cpu() && memory_ != Memory::Pinned && !non_blocking_ && is_plain_eager();
}

c10::Storage Placement::staging_storage(size_t bytes) const {
  const bool is_on_the_way =
      device_.is_cpu() && memory_ == Memory::Reused && batch_memory != nullptr;
  const c10::Device device = is_on_the_way ? batch_memory->bound_for_ : device_;
  c10::Allocator* allocator =
      staging_allocator(device, bytes, /*is_batch=*/memory_ != Memory::Heap);
  if (allocator == nullptr) {
    return {};
  }
  const c10::DeviceGuard guard(device);  // Otherwise the first pinning would start up device 0.
  c10::Storage storage(c10::Storage::use_byte_size_t(), bytes, allocator, /*resizable=*/true);
  if (is_on_the_way) {
    batch_memory->pinned_.push_back(storage.getWeakStorageImpl());
  }
  return storage;
}

at::Tensor Placement::allocate(IntArrayRef shape, ScalarType type, IntArrayRef strides) const {
  if (memory_ != Memory::Heap || !device_.is_cpu()) {
    const size_t bytes = at::detail::computeStorageNbytesContiguous(shape, size_of(type));
    c10::Storage storage = staging_storage(bytes);
    if (!storage && memory_ == Memory::Reused && bytes >= kLeastReused) {
      storage = reused_storage(bytes);
    } else if (!storage && memory_ == Memory::Shared && bytes > 0) {
      storage = shared_storage(bytes);
    } else if (!storage && memory_ == Memory::Segment && bytes > 0) {
      storage = allocate_in_segment(static_cast<int64_t>(bytes));
    }
    if (storage) {
      return tensor_over(std::move(storage), shape,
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

c10::DataPtr Placement::allocate_bytes(size_t bytes) {
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
  advise_huge_pages(memory.get(), bytes);
  return memory;
}

at::Tensor Placement::deliver(at::Tensor filled) const {
  filled = announce(std::move(filled), /*shared=*/false);
  if (device_.is_cpu() && filled.is_cpu()) {
    return filled;
  }
  return move(filled, filled.scalar_type(), /*copy=*/false, non_blocking_);
}

at::Tensor Placement::allocate_on_device(IntArrayRef shape, ScalarType type,
                                         IntArrayRef strides) const {
  const at::TensorOptions options = at::dtype(type).device(device_);
  return strides.empty() ? at::empty(shape, options) : at::empty_strided(shape, strides, options);
}

at::Tensor Placement::convert(const at::Tensor& tensor, ScalarType type, bool copy) const {
  bool is_free_to_send = !tensor.is_cpu();
  if (!device_.is_cpu() && memory_ != Memory::Heap && may_be_copied(tensor)) {
    const bool is_ready = tensor.scalar_type() == type && tensor.is_non_overlapping_and_dense();
    is_free_to_send =
        batch_memory != nullptr && std::ranges::any_of(batch_memory->pinned_, [&](const auto& own) {
          return own.lock().get() == tensor.storage().unsafeGetStorageImpl();
        });
    if ((!is_ready || (non_blocking_ && !is_free_to_send)) &&
        staging_allocator(device_, tensor.numel() * size_of(type), /*is_batch=*/true) != nullptr) {
      return deliver(copy_to_host_memory(*this, tensor, type));
    }
  }
  return settle(move(tensor, type, copy, non_blocking_ && is_free_to_send));
}

at::Tensor Placement::settle(at::Tensor result) const {
  if (memory_ == Memory::Pinned && result.is_cpu()) {
    return result.pin_memory();
  }
  // A tensor that repeats its values is left for torch to send, as a copy would write them all out.
  if (memory_ == Memory::Segment && may_be_copied(result) && !is_in_own_segment(result) &&
      result.nbytes() <= result.storage().nbytes()) {
    return copy_to_host_memory(*this, result, result.scalar_type());
  }
  return result;
}

Placement::Memory PlaceOptions::memory() const {
  return pin_memory                ? Placement::Memory::Pinned
         : batch_memory != nullptr ? batch_memory->memory_
                                   : Placement::Memory::Reused;
}

BatchMemory::BatchMemory(Placement::Memory memory, c10::Device bound_for)
    : memory_(memory), bound_for_(bound_for), outer_(std::exchange(batch_memory, this)) {}

BatchMemory::~BatchMemory() {
  batch_memory = outer_;
}

at::Tensor Placement::move(const at::Tensor& tensor, ScalarType type, bool copy,
                           bool non_blocking) const {
  if (!copy && tensor.device() == device_ && tensor.scalar_type() == type && is_plain_eager()) {
    return tensor;
  }
  initialize_device(device_);
  // Older versions of torch would capture the copy, and replay it from freed memory.
  if (non_blocking && tensor.is_cpu() && tensor.numel() > 0 && !device_.is_cpu() &&
      is_plain_eager() && is_capturing(device_.type())) {
    fail(PyExc_RuntimeError, "cannot send data from the host to ", device_,
         " while a graph is being captured; send it beforehand");
  }
  at::Tensor result;
  without_gil([&] { result = tensor.to(device_, type, non_blocking && !device_.is_cpu(), copy); });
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

}  // namespace tde
