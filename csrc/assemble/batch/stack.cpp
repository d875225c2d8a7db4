#include "assemble/batch/stack.h"

#include "assemble/nested/walk.h"
#include "assemble/outbound/copy_into.h"
#include "assemble/outbound/destination.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/tensor.h"

namespace tde {
namespace {

constexpr auto locate_in_arrays = [](IntArrayRef index) { return "arrays" + index_text(index); };

/// One call, from the point at which the dtype, if it is not to be inferred, is known.
class Stacking {
 public:
  Stacking(py::handle arrays, const TransformArguments& arguments, std::optional<ScalarType> dtype)
      : arrays_(arrays),
        dtype_(dtype),
        normalises_(arguments.normalises()),
        context_(Rules::Exact, dtype, locate_in_arrays),
        found_(outline_batch(arguments)),
        transform_(arguments, found_.shape) {}

  /// Where the samples are, which is where the batch goes unless the caller says otherwise.
  [[nodiscard]] c10::Device home() const { return found_.device.value_or(default_tensor_device()); }

  at::Tensor build(const Placement& placement) {
    context_.keeps_history = true;
    at::Tensor batch;
    if (!transform_.needs_aten()) {
      batch = assemble_dense(context_, arrays_, found_.shape, placement, transform_.rendering());
    }
    if (!batch.defined()) {
      const std::optional<ScalarType> dtype =
          normalises_ ? stage_without_rounding(context_,
                                               [&] { infer_row(context_, arrays_, found_.shape); })
                      : dtype_;
      batch = transform_.apply(
          assemble_dense(context_, arrays_, found_.shape, Placement(placement.device())), dtype);
    }
    return placement.settle(std::move(batch));
  }

  void require_shape_of_out(IntArrayRef shape) const {
    if (const Dims wanted = transform_.rendering().result_shape(found_.shape);
        shape != IntArrayRef(wanted)) {
      fail(PyExc_ValueError, "expected out to have the batch's shape, ", tuple_text(wanted),
           ", but found ", tuple_text(shape));
    }
  }

  /// `tensor` is the one that `destination` views, if any. Returns false, having written nothing,
  /// if the batch has to be made by ATen.
  bool write(const ArrayView& destination, const at::Tensor& tensor) {
    if (transform_.needs_aten() || (normalises_ && c10::isComplexType(destination.element.type))) {
      return false;
    }
    context_.keeps_history = tensor.defined();
    const Block block = transform_.rendering().as_data(destination);
    CheckedSource source(context_, arrays_, std::nullopt, block);
    if (source.needs_aten()) {
      return false;
    }
    if (tensor.defined()) {
      begin_writing(tensor, destination, "out");
    }
    source.write(transform_.rendering().affine);
    return true;
  }

 private:
  DiscoveredShape outline_batch(const TransformArguments& arguments) {
    arguments.prepare(context_.dtype);
    DiscoveredShape found = discover_shape(context_, arrays_);
    if (found.shape.empty()) {
      fail(PyExc_TypeError,
           "expected arrays to be a sequence of samples, or an array whose first axis is the "
           "batch, but found a single ",
           type_name(arrays_));
    }
    if (found.shape[0] == 0 && !found.device) {
      fail(PyExc_ValueError, "expected at least one sample in arrays, to give the batch its shape");
    }
    return found;
  }

  py::handle arrays_;
  std::optional<ScalarType> dtype_;
  bool normalises_;
  WalkContext context_;
  DiscoveredShape found_;
  SampleTransform transform_;
};

void require_fits_out(const StackArguments& arguments, ScalarType type, c10::Device device) {
  if (arguments.dtype.value_or(type) != type) {
    fail(PyExc_TypeError, "expected dtype to be that of out, ", dtype_name(type), ", but found ",
         dtype_name(*arguments.dtype));
  }
  const bool has_other_device =
      arguments.place.device && arguments.place.device->type() != device.type();
  if (has_other_device || arguments.place.pin_memory) {
    fail(PyExc_ValueError, "out says where the batch goes, so leave out ",
         has_other_device ? "device" : "pin_memory");
  }
}

void stack_into(py::handle arrays, const StackArguments& arguments) {
  const py::handle out = arguments.out;
  const at::Tensor tensor = is_tensor(out) ? unpack_tensor(out) : at::Tensor();
  std::optional<HiddenFromModes> hidden;
  if (!tensor.defined()) {
    hidden.emplace();  // No mode can follow a write to foreign memory.
  }
  const std::optional<ArrayView> view =
      tensor.defined() ? view_destination(out, "out") : read_destination(out, "out");
  const ScalarType type = view ? view->element.type : tensor.scalar_type();
  const c10::Device device = view ? device_of(*view) : tensor.device();
  require_fits_out(arguments, type, device);
  Stacking stacking(arrays, arguments.transform, type);
  stacking.require_shape_of_out(view ? view->shape : shape_of(tensor));
  if (!view || !view->on_host() || !stacking.write(*view, tensor)) {
    copy_into(out, wrap_tensor(stacking.build(Placement(device, Placement::Memory::Reused,
                                                        arguments.place.non_blocking))));
  }
}

}  // namespace

py::object stack(py::handle arrays, const StackArguments& arguments) {
  if (!arguments.out.is_none()) {
    stack_into(arrays, arguments);
    return hold(arguments.out);
  }
  Stacking stacking(arrays, arguments.transform, arguments.dtype);
  return wrap_tensor(stacking.build(arguments.place.from(stacking.home())));
}

}  // namespace tde
