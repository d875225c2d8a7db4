#include "assemble/drop_in/alias.h"

#include <ATen/EmptyTensor.h>
#include <ATen/ops/empty.h>

#include "core/read_only/protection.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// The deleter of a storage that is a part of another, and holds that other as its context.
void release_whole(void* whole) {
  release_in_turn(whole, [](void* held) { delete static_cast<c10::Storage*>(held); });
}

/// A part of a part holds the original, so that repeated slicing builds no chain.
c10::Storage whole_of(const c10::Storage& storage) {
  const auto* whole = storage.data_ptr().cast_context<c10::Storage>(release_whole);
  return whole == nullptr ? storage : *whole;
}

}  // namespace

at::Tensor unrelated_alias(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_nested() || tensor._is_zerotensor()) {
    return tensor;
  }
  require_storage(tensor);
  at::Tensor alias = at::empty({0}, tensor.options());
  c10::TensorImpl& impl = *alias.unsafeGetTensorImpl();
  const size_t bytes =
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), tensor.itemsize());
  // Only the host's and CUDA's pointers are sure to be addresses.
  if (bytes == tensor.storage().nbytes() || is_unprotected(tensor) ||
      !(tensor.is_cpu() || tensor.is_cuda())) {
    impl.set_storage_keep_dtype(tensor.storage());
    impl.set_sizes_and_strides(tensor.sizes(), tensor.strides(), tensor.storage_offset());
  } else {
    void* data = tensor.mutable_data_ptr();
    c10::DataPtr part(data, new c10::Storage(whole_of(tensor.storage())), release_whole,
                      tensor.device());
    impl.set_storage_keep_dtype({c10::Storage::use_byte_size_t(), bytes, std::move(part)});
    impl.set_sizes_and_strides(tensor.sizes(), tensor.strides());
  }
  alias._set_neg(tensor.is_neg());
  return alias;
}

}  // namespace tde
