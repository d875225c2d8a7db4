#include "core/allocate.h"

#include <ATen/DeviceAccelerator.h>
#include <ATen/EmptyTensor.h>
#include <ATen/ExpandUtils.h>
#include <c10/core/Contiguity.h>
#include <sys/mman.h>

#include "core/torch_python.h"

namespace tde {

at::Tensor allocate(IntArrayRef shape, ScalarType type, IntArrayRef strides, bool pinned) {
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

Dims strides_of_copy(const Block& block) {
  const int64_t size = block.element.encoding == Encoding::Bits ? 1 : size_of(block.element.type);
  Dims strides(block.strides);
  bool whole_elements = true;
  for (int64_t& stride : strides) {
    stride = std::abs(stride);
    whole_elements = whole_elements && stride % size == 0;
  }
  if (whole_elements) {
    for (int64_t& stride : strides) {
      stride /= size;
    }
    if (block.empty() || c10::_compute_non_overlapping_and_dense<int64_t>(block.shape, strides)) {
      return strides;
    }
  }
  return strides.size() == 1 ? Dims{1} : Dims(at::infer_dense_strides(block.shape, strides));
}

Dims strides_in_order(IntArrayRef shape, IntArrayRef order) {
  Dims strides(shape.size());
  int64_t stride = 1;
  for (size_t i = order.size(); i-- > 0;) {
    strides[order[i]] = stride;
    stride *= std::max<int64_t>(shape[order[i]], 1);
  }
  return strides;
}

Block block_of(const at::Tensor& tensor, bool for_writing) {
  Block block;
  // The one const_cast: an ArrayView's read_only flag, not its pointer type, guards the data.
  block.data = static_cast<std::byte*>(for_writing ? tensor.mutable_data_ptr()
                                                   : const_cast<void*>(tensor.const_data_ptr()));
  block.element = {tensor.scalar_type(), Encoding::Native, tensor.is_conj(), tensor.is_neg()};
  const int64_t size = tensor.element_size();
  const IntArrayRef shape = tensor.sizes();
  const IntArrayRef strides = tensor.strides();
  for (size_t d = 0; d < shape.size(); ++d) {
    block.shape.push_back(shape[d]);
    block.strides.push_back(strides[d] * size);
  }
  return block;
}

}  // namespace tde
