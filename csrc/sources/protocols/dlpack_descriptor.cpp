#include "sources/protocols/dlpack_descriptor.h"

#include "core/model/element_types.h"
#include "runtime/streams.h"
#include "sources/protocols/devices.h"

namespace tde {
namespace {

using torch_dlpack_ext::Flags;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail(PyExc_BufferError, "cannot read this DLPack tensor: ", parts...);
}

DLDevice checked_device(const DLDevice& device) {
  // Read as an integer: the producer's value need not be one of the enum's.
  const DLDeviceType type = memory_type(load<int32_t>(&device.device_type));
  if (type == kDLCPU) {
    return {kDLCPU, 0};
  }
  if (device.device_id < 0 || device.device_id > std::numeric_limits<c10::DeviceIndex>::max()) {
    refuse("device_id ", device.device_id, " is out of range");
  }
  if ((type == kDLCUDA || type == kDLROCM) && type != torch_gpu_type()) {
    refuse("its device_type is ", type == kDLCUDA ? "CUDA" : "ROCm",
           ", which this build of torch does not use");
  }
  return {type, device.device_id};
}

bool is_single_float4(DLDataType dtype) {
  return dtype.code == kDLFloat4_e2m1fn && dtype.bits == 4 && dtype.lanes == 1;
}

ScalarType checked_type(DLDataType dtype) {
  if (is_single_float4(dtype)) {
    return ScalarType::Float4_e2m1fn_x2;
  }
  if (const std::optional<ScalarType> type = type_of_dlpack(dtype)) {
    return *type;
  }
  refuse("torch has no dtype with code ", +dtype.code, ", bits ", +dtype.bits, " and lanes ",
         dtype.lanes);
}

/// torch holds float4 values in pairs. On entry the view counts single values, one byte each.
void pair_float4(ArrayView& view, const torch_dlpack_ext::ManagedTensor& managed) {
  if (!managed.version()) {
    refuse("a legacy capsule cannot say whether its float4 dtype is packed or padded");
  }
  if (view.shape.empty() || view.shape.back() % 2 != 0) {
    refuse("float4 values are held in pairs, so the last dimension must be even, but the shape is ",
           tuple_text(view.shape), view.shape.empty() ? "" : ", which ends in an odd extent");
  }
  view.shape.back() /= 2;
  if (has(managed.flags(), Flags::IS_SUBBYTE_TYPE_PADDED)) {
    view.element.encoding = Encoding::PaddedPairs;
    view.element.detail = view.strides.back();
    view.strides.back() *= 2;
    return;
  }
  for (int64_t d = 0; d < view.ndim(); ++d) {
    const bool last = d + 1 == view.ndim();
    const bool splits = last ? view.strides[d] != 1 : view.shape[d] > 1 && view.strides[d] % 2 != 0;
    if (splits && !view.empty()) {
      refuse("the strides of its packed float4 values do not keep pairs in whole bytes");
    }
    view.strides[d] /= last ? 1 : 2;
  }
}

/// CuPy divides a negative byte stride by the element size as an unsigned number. Multiplying
/// back then wraps round to that byte stride, which validate() goes on to check.
bool is_wrapped_negative(const ArrayView& view, int64_t stride, int64_t size) {
  uint64_t bytes = 0;
  return !view.on_host() && stride > 0 &&
         !__builtin_mul_overflow(static_cast<uint64_t>(stride), static_cast<uint64_t>(size),
                                 &bytes);
}

}  // namespace

DLDeviceType memory_type(int64_t device_type) {
  switch (device_type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return kDLCPU;
    case kDLCUDAManaged:
      return kDLCUDA;
    case kDLCUDA:
    case kDLROCM:
    case kDLOneAPI:
    case kDLMetal:
    case kDLOpenCL:
    case kDLMAIA:
    case kDLExtDev:
      return static_cast<DLDeviceType>(device_type);
    default:
      refuse("torch has no device for device_type ", device_type,
             "; with device=, the producer is asked for a copy on the host");
  }
}

ArrayView view_descriptor(const torch_dlpack_ext::ManagedTensor& managed) {
  ArrayView view;
  view.protocol = Protocol::DLPack;
  view.dlpack_version = managed.version();
  if (!managed.readable()) {
    refuse("expected major version ", DLPACK_MAJOR_VERSION, ", but found ",
           view.dlpack_version.value_or(DLPackVersion{}).major);
  }
  const DLTensor& tensor = managed.tensor();
  view.read_only = has(managed.flags(), Flags::READ_ONLY);
  view.provenance = has(managed.flags(), Flags::IS_COPIED) ? Provenance::Copied : Provenance::Own;
  view.device = checked_device(tensor.device);
  view.element = {checked_type(tensor.dtype)};

  validate_ndim(tensor.ndim, view.protocol);
  if (tensor.shape == nullptr && tensor.ndim > 0) {
    refuse("shape is NULL, but ndim is ", tensor.ndim);
  }
  const int64_t size = size_of(view.element.type);
  for (int d = 0; d < tensor.ndim; ++d) {
    view.shape.push_back(tensor.shape[d]);
    if (tensor.strides != nullptr &&
        __builtin_mul_overflow(tensor.strides[d], size, &view.strides.emplace_back()) &&
        !is_wrapped_negative(view, tensor.strides[d], size)) {
      refuse("strides[", d, "] of ", tensor.strides[d], " overflows");
    }
  }

  view.data = static_cast<std::byte*>(tensor.data);
  uintptr_t end = 0;
  if (tensor.byte_offset > static_cast<uint64_t>(kMaxBytes) ||
      __builtin_add_overflow(reinterpret_cast<uintptr_t>(tensor.data), tensor.byte_offset, &end)) {
    refuse("byte_offset ", tensor.byte_offset, " overflows");
  }
  if (view.device.device_type == kDLMetal || view.device.device_type == kDLOpenCL) {
    view.handle_offset = tensor.byte_offset;
  } else if (view.data != nullptr) {
    view.data += tensor.byte_offset;
  }
  validate(view, view.protocol);
  if (view.device.device_type == kDLOneAPI) {  // Its ids count devices that torch does not use.
    view.device.device_id = +index_from_pointer(view).value_or(0);
  }
  if (is_single_float4(tensor.dtype)) {
    pair_float4(view, managed);
  }
  return view;
}

}  // namespace tde
