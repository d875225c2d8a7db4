#include "core/model/array_view.h"

#include <array>

namespace tde {
namespace {

template <class... Parts>
[[noreturn]] void malformed(Protocol protocol, const Parts&... parts) {
  fail(PyExc_ValueError, "malformed ", name_of(protocol), " array: ", parts...);
}

bool multiply_within_limit(int64_t a, int64_t b, int64_t& product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= kMaxBytes && product >= -kMaxBytes;
}

}  // namespace

const char* name_of(Protocol protocol) {
  constexpr std::array names{"tensor",  "numpy",           "dlpack", "cuda_array_interface",
                             "buffer",  "array_interface", "arrow",  "array",
                             "sequence"};
  return names.at(static_cast<size_t>(protocol));
}

void for_each_block(const ArrayView& view,
                    c10::function_ref<void(const Block&, int64_t, int64_t)> visit) {
  if (!view.computed) {
    return view.column ? Parts(*view.column).for_each(visit) : visit(view, 0, 0);
  }
  std::vector<std::byte> values(view.strides[0] * view.shape[0]);
  const Block block{values.data(), view.shape, view.strides, view.element};
  copy::compute(target_of(block), view.computed, without_gil);
  visit(block, 0, 0);
}

c10::Device device_of(const ArrayView& view) {
  const auto index = static_cast<c10::DeviceIndex>(view.device.device_id);
  switch (view.device.device_type) {
    case kDLCPU:
      return c10::kCPU;
    case kDLCUDA:
    case kDLROCM:
      return {c10::kCUDA, index};
    case kDLOneAPI:
      return {c10::kXPU, index};
    case kDLMetal:
      return {c10::kMPS, index};
    case kDLOpenCL:
      return {c10::DeviceType::OPENCL, index};
    case kDLMAIA:
      return {c10::kMAIA, index};
    case kDLExtDev:
      return {c10::kPrivateUse1, index};
    default:
      fail(PyExc_BufferError, "torch has no device for DLPack device_type ",
           static_cast<int>(view.device.device_type));
  }
}

void validate_ndim(int64_t ndim, Protocol protocol) {
  if (ndim < 0 || ndim > kMaxDims) {
    malformed(protocol, "expected ndim from 0 to ", kMaxDims, " dimensions, but found ", ndim);
  }
}

void validate(Block& block, Protocol protocol) {
  validate_ndim(block.ndim(), protocol);
  const int64_t size = size_of(block.element.type);
  int64_t bytes = size;
  for (const int64_t extent : block.shape) {
    if (extent < 0) {
      malformed(protocol, "shape ", tuple_text(block.shape), " has a negative extent");
    }
    if (!multiply_within_limit(bytes, std::max<int64_t>(extent, 1), bytes)) {
      malformed(protocol, "the size of shape ", tuple_text(block.shape), " overflows");
    }
  }
  if (block.strides.empty()) {
    block.strides = row_major_strides(block.shape, size);
  }
  if (block.strides.size() != block.shape.size()) {
    malformed(protocol, "strides ", tuple_text(block.strides), " do not match shape ",
              tuple_text(block.shape));
  }
  int64_t reach = 0;
  for (size_t d = 0; d < block.shape.size(); ++d) {
    int64_t length = 0;
    const bool fits =
        multiply_within_limit(std::max<int64_t>(block.shape[d] - 1, 1), block.strides[d], length);
    reach += fits ? std::abs(length) : 0;
    if (!fits || reach > kMaxBytes) {
      malformed(protocol, "strides ", tuple_text(block.strides), " overflow with shape ",
                tuple_text(block.shape));
    }
  }
  if (block.empty()) {
    return;
  }
  if (block.data == nullptr) {
    malformed(protocol, "data is NULL, but the shape is ", tuple_text(block.shape));
  }
  const Span span = span_of(block);
  const auto address = reinterpret_cast<uintptr_t>(block.data);
  if (address <= static_cast<uintptr_t>(-span.low) || address + span.high < address) {
    malformed(protocol, "data and strides ", tuple_text(block.strides),
              " overflow the address space");
  }
}

}  // namespace tde
