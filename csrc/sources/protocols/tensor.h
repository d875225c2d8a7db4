// Tensors as sources. They never go through DLPack, which drops their conj and neg bits.
#pragma once

#include <ATen/core/Tensor.h>

#include "core/model/array_view.h"
#include "core/model/plain_tensor.h"

namespace tde {

/// Raises if a strided tensor's storage has been shrunk or freed under it.
void require_storage(const at::Tensor& tensor);

/// Keeps the memory that a tensor has now, even if the tensor is later pointed at other memory.
Owner hold_storage(const at::Tensor& tensor);

/// Needs is_plain_memory().
ArrayView view_tensor(const at::Tensor& tensor, bool for_writing = false);

/// The data of `tensor` if it differs from the viewed `model` only in where that is, and autograd
/// does not follow it. Else null.
const std::byte* data_if_like_tensor(py::handle model, py::handle tensor);

/// The dtype of the tensor's values, which for a quantized tensor is float32.
ScalarType value_type(const at::Tensor& tensor);

/// The shape, with symbolic sizes fixed at their present values.
Dims shape_of(const at::Tensor& tensor);
/// Likewise the shape, byte strides and dtype of a strided tensor. The data is left null.
Block layout_of(const at::Tensor& tensor);

}  // namespace tde
