// describe(): what as_tensor would do with an object, and why.
#include "assemble/nested/discover_shape.h"
#include "assemble/nested/walk.h"
#include "core/read_only/protection.h"
#include "python/bindings.h"
#include "runtime/torch_python.h"
#include "sources/protocols/dlpack.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

py::object fields(const ArrayView& view, ScalarType type, bool has_strides,
                  const Candidate& candidate, const Request& request) {
  const std::optional<DLPackVersion> version = view.dlpack_version;
  const char* copy_reason = decide(candidate, request).copy_reason;
  const c10::Device device =
      copy_reason == nullptr ? candidate.device : request.device.value_or(candidate.device);
  return py::make_tuple(name_of(view.protocol), tuple_of_ints(view.shape),
                        has_strides ? tuple_of_ints(view.strides) : py::none(), wrap_dtype(type),
                        wrap_device(device), view.read_only,
                        version ? tuple_of_ints({version->major, version->minor}) : py::none(),
                        copy_reason == nullptr, copy_reason);
}

py::object describe_array(const Interpretation& source, Request request) {
  const ArrayView& view = *source.view;
  if (source.item_type) {
    request_as_items(request, source);
  }
  if (source.item_type || view.protocol == Protocol::NumPy) {
    request.device = request.device.value_or(default_tensor_device());
  }
  const bool has_strides = view.is_one_block() && view.element.encoding != Encoding::Bits;
  return fields(view, source.type(), has_strides, candidate_of(view), request);
}

py::object describe_tensor(const at::Tensor& tensor, const Request& request) {
  ArrayView view;
  view.shape = shape_of(tensor);
  view.read_only = is_unprotected(tensor);
  const bool has_strides = tensor.layout() == c10::kStrided;
  view.strides = has_strides ? layout_of(tensor).strides : Dims();
  return fields(view, tensor.scalar_type(), has_strides,
                {.type = tensor.scalar_type(), .device = tensor.device()}, request);
}

/// `device` is the default device, or None.
py::object describe(py::handle object, py::handle device) {
  const Request request{.device = unpack_device(device)};
  const Traits traits = classify_outermost(object);
  if (traits.kind == Kind::Tensor) {
    return describe_tensor(unpack_tensor(object), request);
  }
  if (PyCapsule_CheckExact(object.ptr())) {
    return describe_array({{peek_capsule(object)}}, request);
  }
  WalkContext context(Rules::Items, std::nullopt, locate_in_data);
  if (traits.kind == Kind::NdArray || traits.kind == Kind::Other) {
    Interpretation source = interpret(object, traits, {Rules::Items});
    if (source.view) {
      return describe_array(source, request);
    }
    context.sources.remember(object, std::move(source));
  }
  context.sources.spare_capsules();
  ArrayView view;
  view.protocol = Protocol::Sequence;
  view.shape = discover_shape(context, object).shape;
  infer_row(context, object, view.shape);
  return fields(view, context.dtype.type(), /*has_strides=*/false,
                {.obstacle = kSequenceReason, .device = default_tensor_device()}, request);
}

}  // namespace

void bind_describe(py::module_& module) {
  module.def(
      "_describe",
      [](py::handle object, py::handle device) {
        return enter_from_pybind([&] { return describe(object, device); });
      },
      py::arg("obj"), py::arg("device"));
}

}  // namespace tde
