#include "sources/protocols/tensor.h"

#include <ATen/EmptyTensor.h>

#include "core/read_only/protection.h"
#include "runtime/torch_python.h"

namespace tde {

void require_storage(const at::Tensor& tensor) {
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  if (tensor.storage().nbytes() < needed) {
    fail(PyExc_RuntimeError, "the tensor needs ", needed, " bytes, but its storage was resized to ",
         tensor.storage().nbytes());
  }
}

Owner hold_storage(const at::Tensor& tensor) {
  return {c10::Storage(tensor.storage()).unsafeReleaseStorageImpl(), [](void* held) {
            c10::intrusive_ptr<c10::StorageImpl>::reclaim(static_cast<c10::StorageImpl*>(held));
          }};
}

ArrayView view_tensor(const at::Tensor& tensor, bool for_writing) {
  require_storage(tensor);
  if (for_writing) {
    prepare_to_write(tensor);
  }
  ArrayView view;
  static_cast<Block&>(view) = block_of(tensor, for_writing);
  view.read_only = is_unprotected(tensor);
  view.owner = hold_storage(tensor);

  return view;
}

const std::byte* data_if_like_tensor(py::handle model, py::handle tensor) {
  const c10::TensorImpl& a = *unpack_tensor(model).unsafeGetTensorImpl();
  const c10::TensorImpl& b = *unpack_tensor(tensor).unsafeGetTensorImpl();
  if (a.key_set() != b.key_set() || a.dtype() != b.dtype() || !b.unsafe_storage() ||
      (b.autograd_meta() != nullptr && records_history(unpack_tensor(tensor)))) {
    return nullptr;
  }
  const IntArrayRef shape = b.sizes();
  const IntArrayRef strides = b.strides();
  const IntArrayRef model_shape = a.sizes();
  const IntArrayRef model_strides = a.strides();
  int64_t last = b.storage_offset();
  bool alike = shape.size() == model_shape.size();
  for (size_t d = 0; alike && d < shape.size(); ++d) {
    alike = shape[d] == model_shape[d] && strides[d] == model_strides[d];
    last += (shape[d] - 1) * strides[d];
  }
  const c10::Storage& storage = b.unsafe_storage();
  const auto size = static_cast<int64_t>(b.dtype().itemsize());
  if (!alike || std::cmp_less(storage.nbytes(), (last + 1) * size) || storage.data() == nullptr) {
    return nullptr;
  }
  return static_cast<const std::byte*>(storage.data()) + b.storage_offset() * size;
}

ScalarType value_type(const at::Tensor& tensor) {
  return tensor.is_quantized() ? ScalarType::Float : tensor.scalar_type();
}

Block layout_of(const at::Tensor& tensor) {
  Block block{nullptr, shape_of(tensor), {}, {tensor.scalar_type()}};
  for (const c10::SymInt& stride : tensor.sym_strides()) {
    block.strides.push_back(stride.guard_int(__FILE__, __LINE__) * tensor.element_size());
  }
  return block;
}

Dims shape_of(const at::Tensor& tensor) {
  Dims shape;
  for (const c10::SymInt& extent : tensor.sym_sizes()) {
    shape.push_back(extent.guard_int(__FILE__, __LINE__));
  }
  return shape;
}

}  // namespace tde
