#include "core/to_tensor.h"

#include <ATen/DLConvertor.h>
#include <c10/core/CPUAllocator.h>

#include "core/allocate.h"
#include "core/element_types.h"
#include "core/modes.h"
#include "core/read_only.h"
#include "core/streams.h"
#include "core/torch_python.h"
#include "core/transfer.h"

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
  const int64_t parts = c10::isComplexType(element.type) ? 2 : 1;
  const int64_t part_size = size_of(element.type) / parts;
  Dims flipped = make_strides_positive(view);
  view.shape.append({parts, part_size});
  view.strides.append({part_size, 1});
  view.element = {ScalarType::Byte};
  if (element.encoding == Encoding::Swapped) {
    flipped.push_back(view.ndim() - 1);
  }
  const at::Tensor bytes = share(std::move(view));
  const Unwatched unwatched;
  const at::Tensor packed = flipped.empty() ? bytes.clone(c10::MemoryFormat::Contiguous)
                                            : bytes.flip(flipped).contiguous();
  finish_queued_work(bytes.device());
  return packed.view(-1).view(element.type).view(shape);
}

at::Tensor copy_from_device(ArrayView&& view, const Request& request, c10::Device device) {
  const ScalarType type = request.dtype.value_or(view.element.type);
  const bool repaired = layout_obstacle(view) != nullptr;
  const at::Tensor source = device_tensor(std::move(view));
  const c10::Device home = source.device();
  at::Tensor result =
      convert_tensor(publish(source, home, /*shared=*/true), device, type, !repaired);
  finish_queued_work(home);
  return request.pin_memory ? result.pin_memory() : result;
}

at::Tensor copy_from_host(ArrayView&& view, const Request& request, c10::Device device) {
  const ScalarType type = request.dtype.value_or(view.natural_type());
  const bool as_sequence = view.sequence_type.has_value();
  const Dims strides = as_sequence ? row_major_strides(view.shape, 1) : strides_of_copy(view);
  if (device.is_meta()) {
    return at::empty_strided(view.shape, strides, at::dtype(type).device(device));
  }
  if (as_sequence) {
    require_fit(view, type, Fit::LikeTorch, locate_in_data);
  } else if (!device.is_cpu() && !request.pin_memory && layout_obstacle(view) == nullptr &&
             is_plain_eager()) {
    return convert_tensor(share(std::move(view)), device, type, /*copy=*/true);
  } else if (c10::isComplexType(view.element.type) && !c10::isComplexType(type) &&
             type != ScalarType::Bool) {
    TORCH_WARN_ONCE("Converting complex values to a real dtype discards the imaginary part");
  }
  at::Tensor result = allocate(view.shape, type, strides, request.pin_memory);
  transfer(view, target_of(block_of(result, /*for_writing=*/true)),
           as_sequence ? copy::Rounding::ThroughDouble : copy::Rounding::Direct);
  return publish(std::move(result), device, /*shared=*/false);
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
  return layout_obstacle(view) == nullptr ? share(std::move(view))
                                          : repair_on_device(std::move(view));
}

at::Tensor to_tensor(ArrayView&& view, const Request& request) {
  const Decision decision = decide(view, request);
  if (request.copy == CopyMode::Never && decision.copy_reason != nullptr) {
    fail(PyExc_ValueError, "cannot share this array's memory: ", decision.copy_reason,
         "; use as_tensor, which copies when it must");
  }
  at::Tensor tensor;
  switch (decision.action) {
    case Action::Copy: {
      const c10::Device device = request.device.value_or(device_of(view));
      return view.on_host() ? copy_from_host(std::move(view), request, device)
                            : copy_from_device(std::move(view), request, device);
    }
    case Action::Share:
      tensor = share(std::move(view));
      break;
    case Action::Adopt:
      tensor = share(std::move(view));
      tensor.storage().unsafeGetStorageImpl()->set_allocator(c10::GetCPUAllocator());
      tensor.storage().unsafeGetStorageImpl()->set_resizable(true);
      break;
    case Action::ShareUntilWritten:
      tensor = borrow(view);
      copy_on_first_write(tensor, std::move(view.owner));
      break;
    case Action::ShareUnprotected:
      // It opens as torch's warning does, so that the same filters apply.
      TORCH_WARN_ONCE(
          "The given ", view.protocol == Protocol::NumPy ? "NumPy array" : "buffer",
          " is not writable, and the tensor shares its memory with no protection: writing "
          "to the tensor changes the array or crashes the process. For a tensor that is safe to "
          "write, use tensor(). This warning is shown once.");
      tensor = borrow(view);
      mark_unprotected(tensor, std::move(view.owner));
      break;
  }
  const c10::Device home = tensor.device();
  return publish(std::move(tensor), home, /*shared=*/decision.action != Action::Adopt);
}

}  // namespace tde
