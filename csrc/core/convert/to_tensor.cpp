#include "core/convert/to_tensor.h"

#include <ATen/DLConvertor.h>
#include <c10/core/CPUAllocator.h>

#include "core/convert/transfer.h"
#include "core/model/element_types.h"
#include "core/model/value_range.h"
#include "core/read_only/protection.h"
#include "runtime/deferred_release.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// A tensor over the view's memory that owns nothing yet.
at::Tensor borrow(ArrayView& view) {
  // A stride that is never stepped along may be anything, but torch takes no negative one.
  Dims strides(view.strides);
  const int shift = std::countr_zero(static_cast<uint64_t>(size_of(view.element.type)));
  for (int64_t& stride : strides) {
    stride = std::abs(stride) >> shift;
  }
  if (view.on_host() && view.protocol != Protocol::DLPack) {
    c10::Storage storage(c10::Storage::use_byte_size_t(), span_of(view).size(),
                         c10::DataPtr(view.data, c10::kCPU));
    return tensor_over(std::move(storage), view.shape, strides, view.element.type);
  }
  if (!view.on_host()) {
    initialize_device(device_of(view));
  }
  // DLConvertor checks little, and may run a deleter and then throw. So it gets a validated
  // descriptor with nothing to delete, and the owner is attached once it has succeeded.
  DLManagedTensor described{};
  described.dl_tensor = {view.data,
                         view.device,
                         static_cast<int32_t>(view.ndim()),
                         dlpack_type(view.element.type),
                         view.shape.data(),
                         strides.data(),
                         view.handle_offset};
  return at::fromDLPack(&described, [](void* /*data*/) {});
}

/// Reads any layout as bytes, which ATen can flip and pack on the device.
at::Tensor repair_on_device(ArrayView&& view) {
  const Element element = view.element;
  if (element.encoding != Encoding::Native && element.encoding != Encoding::Swapped) {
    fail(PyExc_BufferError, "cannot convert this device array: ", layout_obstacle(view));
  }
  const Dims shape = view.shape;
  const int64_t part_size = part_size_of(element.type);
  const int64_t parts = size_of(element.type) / part_size;
  Dims flipped = make_strides_positive(view);
  view.shape.append({parts, part_size});
  view.strides.append({part_size, 1});
  view.element = {ScalarType::Byte};
  if (element.encoding == Encoding::Swapped) {
    flipped.push_back(view.ndim() - 1);
  }
  const at::Tensor bytes = share(std::move(view));
  const HiddenFromModes hidden;
  const at::Tensor packed = flipped.empty() ? bytes.clone(c10::MemoryFormat::Contiguous)
                                            : bytes.flip(flipped).contiguous();
  return packed.view(-1).view(element.type).view(shape);
}

at::Tensor copy_from_device(ArrayView&& view, const Request& request) {
  const ScalarType type = request.dtype.value_or(view.element.type);
  const bool repaired = layout_obstacle(view) != nullptr;
  const at::Tensor source = device_tensor(std::move(view));
  return request.placement(source.device()).convert(source, type, /*copy=*/!repaired);
}

at::Tensor copy_from_host(ArrayView&& view, const Request& request) {
  const Placement placement = request.placement(c10::kCPU);
  const ScalarType type = request.dtype.value_or(view.element.type);
  const Dims strides = request.strides.empty() ? strides_of_copy(view) : request.strides;
  if (!placement.needs_values()) {
    return placement.allocate_on_device(view.shape, type, strides);
  }
  if (request.rules != Rules::Cast) {
    require_fit(view, type, request.rules, locate_in_data);
  } else if (placement.uploads_directly() && layout_obstacle(view) == nullptr &&
             view.element.type == type && has_strides_of_copy(view, request)) {
    // ATen needs no temporary on the host for this one.
    return placement.convert(share(std::move(view)), type, /*copy=*/true);
  } else if (c10::isComplexType(view.element.type) && !c10::isComplexType(type) &&
             type != ScalarType::Bool) {
    TORCH_WARN_ONCE("Converting complex values to a real dtype discards the imaginary part");
  }
  at::Tensor result = placement.allocate(view.shape, type, strides);
  const Block block = block_of(result, /*for_writing=*/true);
  transfer(view, {block.data, block.strides, type, rounds_through_double(request.rules)});
  return placement.deliver(std::move(result));
}

/// What can be done to the array itself, for a caller whose conversion is inside a library.
const char* remedy_in_source(const ArrayView& view) {
  if (view.protocol != Protocol::NumPy || layout_obstacle(view) == nullptr) {
    return "";
  }
  return view.element.encoding == Encoding::Swapped
             ? ", or pass array.astype(array.dtype.newbyteorder('=')), as .copy() keeps the order"
             : ", or pass array.copy()";
}

void warn_unprotected(const ArrayView& view, const Request& request) {
  if (request.shares_read_only && view.protocol == Protocol::DLPack) {
    return;  // torch shares these without a word.
  }
  // It opens as torch's warning does, so that the same filters apply.
  TORCH_WARN_ONCE(
      "The given ", view.protocol == Protocol::NumPy ? "NumPy array" : "buffer",
      " is not writable, and PyTorch does not support non-writable tensors. This one shares its "
      "memory with no protection: writing to the tensor changes the array or crashes the process. "
      "For a tensor that is safe to write, use tensor(). This warning is shown once.");
}

}  // namespace

at::Tensor share(ArrayView&& view) {
  at::Tensor tensor = borrow(view);
  const c10::Storage& storage = tensor.storage();
  storage.set_data_ptr_noswap(
      std::move(view.owner).into_data_ptr(storage.mutable_data(), storage.device()));
  return tensor;
}

at::Tensor device_tensor(ArrayView&& view) {
  initialize_device(device_of(view));
  view.owner = hold_until_read(std::move(view.owner), device_of(view));
  return announce(
      layout_obstacle(view) == nullptr ? share(std::move(view)) : repair_on_device(std::move(view)),
      /*shared=*/true);
}

at::Tensor to_tensor(ArrayView&& view, const Request& request) {
  Decision decision = decide(candidate_of(view), request);
  at::Tensor tensor;
  switch (decision.action) {
    case Action::Refuse: {
      const std::string phrase = cannot_alias_phrase(candidate_of(view), request);
      fail(PyExc_ValueError, phrase, phrase.empty() ? "" : ": ",
           "cannot share this array's memory: ", decision.copy_reason,
           ", so a tensor can't alias it; use as_tensor, which copies when it must",
           remedy_in_source(view));
    }
    case Action::Copy:
      return view.on_host() ? copy_from_host(std::move(view), request)
                            : copy_from_device(std::move(view), request);
    case Action::Share:
    case Action::Adopt: {
      const bool is_ours = view.provenance == Provenance::Private && view.on_host();
      tensor = share(std::move(view));
      if (is_ours) {  // It is as good as a copy, and so can grow like one.
        tensor.storage().unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
        tensor.storage().unsafeGetStorageImpl()->set_resizable(true);
      }
      break;
    }
    case Action::ShareUntilWritten:
      tensor = borrow(view);
      copy_on_first_write(tensor, std::move(view.owner), view.frozen);
      break;
    case Action::ShareMapped:
      tensor = borrow(view);
      write_to_mapping(tensor, std::move(view.owner), std::move(decision.mapping));
      break;
    case Action::ShareUnprotected:
      warn_unprotected(view, request);
      tensor = borrow(view);
      mark_unprotected(tensor, std::move(view.owner));
      break;
  }
  return announce(std::move(tensor), /*shared=*/decision.action != Action::Adopt);
}

}  // namespace tde
