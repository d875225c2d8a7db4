#include "core/decision.h"

#include <c10/core/impl/VirtualGuardImpl.h>

#include "core/allocate.h"

namespace tde {
namespace {

/// Reading a mutable pointer (.numpy(), .data_ptr()) triggers the copy too, of the whole storage.
/// Above this size that surprise costs more than the protection is worth.
constexpr int64_t kLargestProtected = int64_t{1} << 30;

bool is_laid_out_as_copy(const ArrayView& view) {
  const int64_t size = size_of(view.element.type);
  const Dims strides =
      view.sequence_type ? row_major_strides(view.shape, 1) : strides_of_copy(view);
  return std::ranges::equal(strides, view.strides,
                            [size](int64_t a, int64_t b) { return a * size == b; });
}

const char* request_obstacle(const ArrayView& view, const Request& request) {
  if (request.dtype.value_or(view.natural_type()) != view.element.type) {
    return view.sequence_type ? kSequenceReason : "another dtype was asked for";
  }
  if (request.device && !satisfies(device_of(view), *request.device)) {
    return "another device was asked for";
  }
  return request.pin_memory ? "pinned memory was asked for" : nullptr;
}

}  // namespace

const char* layout_obstacle(const ArrayView& view) {
  if (!view.parts.empty()) {
    return "its data is in several chunks or columns";
  }
  switch (view.element.encoding) {
    case Encoding::Swapped:
      return "its byte order is not the machine's";
    case Encoding::Bits:
      return "its bools are packed as bits";
    case Encoding::LooseBool:
      return "its bools may be bytes other than 0 and 1";
    case Encoding::PaddedPairs:
      return "its float4 values are padded to a byte each";
    case Encoding::Native:
      break;
  }
  if (view.empty()) {
    return nullptr;
  }
  const int64_t size = size_of(view.element.type);
  for (size_t d = 0; d < view.shape.size(); ++d) {
    if (view.shape[d] > 1 && view.strides[d] < 0) {
      return "it has a negative stride";
    }
    if (view.shape[d] > 1 && (view.strides[d] & (size - 1)) != 0) {
      return "a stride is not a multiple of the element size";
    }
  }
  // The host's other types tolerate any address, and torch shares them.
  const bool needs_alignment = !view.on_host() || view.element.type == ScalarType::ComplexDouble;
  if (needs_alignment && reinterpret_cast<uintptr_t>(view.data) % size != 0) {
    return "its data is not aligned to the element size";
  }
  return nullptr;
}

Decision decide(const ArrayView& view, const Request& request) {
  const char* reason = layout_obstacle(view);
  reason = reason != nullptr ? reason : request_obstacle(view, request);
  if (reason != nullptr) {
    return {Action::Copy, reason};
  }
  if (request.copy == CopyMode::Always || view.sequence_type) {
    reason = view.sequence_type ? kSequenceReason : "a copy was asked for";
    return {view.exclusive && is_laid_out_as_copy(view) ? Action::Adopt : Action::Copy, reason};
  }
  if (view.exclusive ||
      (view.is_detached && view.protocol == Protocol::DLPack && !view.read_only)) {
    return {Action::Share, "its library hands out a copy"};
  }
  if (!view.read_only || !view.on_host() || view.empty()) {
    return {Action::Share};
  }
  if (request.copy == CopyMode::Never || span_of(view).size() > kLargestProtected) {
    return {Action::ShareUnprotected};
  }
  if (compat::kHasMaterializer) {
    return {Action::ShareUntilWritten};
  }
  return {Action::Copy, "it is read-only, and copying on the first write needs torch 2.13"};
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

bool satisfies(c10::Device actual, c10::Device wanted) {
  if (actual.type() != wanted.type() || actual.is_cpu() || actual.is_meta()) {
    return actual == wanted;  // torch copies to "cpu:0", as it would to another device.
  }
  return actual ==
         (wanted.has_index() ? wanted : c10::impl::VirtualGuardImpl(wanted.type()).getDevice());
}

}  // namespace tde
