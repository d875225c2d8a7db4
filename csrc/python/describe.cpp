// describe(): what as_tensor would do with an object, and why.
#include "core/read_only.h"
#include "core/torch_python.h"
#include "python/bindings.h"
#include "sources/dlpack.h"
#include "sources/nested.h"
#include "sources/tensor.h"

namespace tde {
namespace {

py::object tuple_of(IntArrayRef values) {
  py::tuple tuple(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    tuple[i] = values[i];
  }
  return tuple;
}

py::object fields(const ArrayView& view, bool has_strides, c10::Device device,
                  const char* copy_reason) {
  const std::optional<DLPackVersion> version = view.dlpack_version;
  return py::make_tuple(name_of(view.protocol), tuple_of(view.shape),
                        has_strides ? tuple_of(view.strides) : py::none(),
                        wrap_dtype(view.natural_type()), wrap_device(device), view.read_only,
                        version ? tuple_of({version->major, version->minor}) : py::none(),
                        copy_reason == nullptr, copy_reason);
}

py::object describe_view(const ArrayView& view) {
  const bool has_strides = view.parts.empty() && view.element.encoding != Encoding::Bits;
  return fields(view, has_strides, device_of(view), decide(view, {}).copy_reason);
}

py::object describe_tensor(const at::Tensor& tensor) {
  ArrayView view;
  view.shape = shape_of(tensor);
  view.element = {tensor.scalar_type()};
  view.read_only = is_unprotected(tensor);
  const bool has_strides = tensor.layout() == c10::kStrided;
  view.strides = has_strides ? byte_strides_of(tensor) : Dims();
  return fields(view, has_strides, tensor.device(), nullptr);
}

py::object describe(py::handle object) {
  const Traits traits = classify_outermost(object);
  if (traits.kind == Kind::Tensor) {
    return describe_tensor(unpack_tensor(object));
  }
  if (PyCapsule_CheckExact(object.ptr())) {
    return describe_view(peek_capsule(object));
  }
  Walker walker(object, Style::Construct, std::nullopt, locate_in_data);
  if (traits.kind == Kind::NdArray || traits.kind == Kind::Other) {
    Reading reading = read(object, traits, Manner::LikeTorch);
    if (reading.view) {
      return describe_view(*reading.view);
    }
    walker.remember(object, std::move(reading));
  }
  walker.spare_capsules();
  walker.discover();
  walker.walk(Pass::Infer);
  ArrayView view;
  view.protocol = Protocol::Sequence;
  view.shape = walker.shape();
  view.element = {walker.type()};
  return fields(view, /*has_strides=*/false, c10::kCPU, kSequenceReason);
}

}  // namespace

void bind_describe(py::module_& module) {
  module.def(
      "_describe", [](py::handle object) { return bound([&] { return describe(object); }); },
      py::arg("obj"));
}

}  // namespace tde
