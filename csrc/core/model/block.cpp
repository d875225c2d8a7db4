#include "core/model/block.h"

#include <ATen/ExpandUtils.h>
#include <c10/core/Contiguity.h>

namespace tde {

Span span_of(const Block& block) {
  if (block.empty()) {
    return {};
  }
  Span span{0, size_of(block.element.type)};
  for (size_t d = 0; d < block.shape.size(); ++d) {
    (block.strides[d] < 0 ? span.low : span.high) += (block.shape[d] - 1) * block.strides[d];
  }
  if (block.element.encoding == Encoding::Bits) {
    span = {(span.low + block.element.detail) / 8, (span.high + block.element.detail + 7) / 8};
  } else if (block.element.encoding == Encoding::PaddedPairs) {
    (block.element.detail < 0 ? span.low : span.high) += block.element.detail;
  }
  return span;
}

Dims make_strides_positive(Block& block) {
  Dims reversed;
  block.data += span_of(block).low;
  for (int64_t d = 0; d < block.ndim(); ++d) {
    if (block.strides[d] < 0) {
      block.strides[d] = -block.strides[d];
      reversed.push_back(d);
    }
  }
  return reversed;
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

Dims row_major_strides(IntArrayRef shape, int64_t size) {
  Dims strides(shape.size());
  for (size_t d = shape.size(); d-- > 0;) {
    strides[d] = size;
    size *= std::max<int64_t>(shape[d], 1);
  }
  return strides;
}

std::string tuple_text(IntArrayRef values) {
  return c10::str("(", c10::Join(", ", values), values.size() == 1 ? ",)" : ")");
}

std::string index_text(IntArrayRef index) {
  return index.empty() ? "" : c10::str("[", c10::Join("][", index), "]");
}

}  // namespace tde
