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
        survey_(Rules::Exact, dtype, locate_in_arrays),
        outline_(outline_batch(arguments)),
        transform_(arguments, outline_.shape) {}

  /// Where the samples are, which is where the batch goes unless the caller says otherwise.
  [[nodiscard]] c10::Device home() const {
    return outline_.device.value_or(default_tensor_device());
  }

  at::Tensor build(const Placement& placement) {
    survey_.keeps_history = true;
    at::Tensor batch;
    if (!transform_.needs_aten()) {
      batch = assemble_dense(survey_, arrays_, outline_.shape, placement, transform_.rendering());
    }
    if (!batch.defined()) {
      const std::optional<ScalarType> dtype =
          normalises_ ? stage_without_rounding(survey_,
                                               [&] { infer_row(survey_, arrays_, outline_.shape); })
                      : dtype_;
      batch = transform_.apply(
          assemble_dense(survey_, arrays_, outline_.shape, Placement(placement.device())), dtype);
    }
    return placement.settle(std::move(batch));
  }

  void require_shape_of_out(IntArrayRef shape) const {
    if (const Dims wanted = transform_.rendering().result_shape(outline_.shape);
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
    survey_.keeps_history = tensor.defined();
    const Block block = transform_.rendering().as_data(destination);
    CheckedSource source(survey_, arrays_, std::nullopt, block);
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
  Outline outline_batch(const TransformArguments& arguments) {
    arguments.prepare(survey_.dtype);
    Outline outline = find_outline(survey_, arrays_);
    if (outline.shape.empty()) {
      fail(PyExc_TypeError,
           "expected arrays to be a sequence of samples, or an array whose first axis is the "
           "batch, but found a single ",
           type_name(arrays_));
    }
    if (outline.shape[0] == 0 && !outline.device) {
      fail(PyExc_ValueError, "expected at least one sample in arrays, to give the batch its shape");
    }
    return outline;
  }

  py::handle arrays_;
  std::optional<ScalarType> dtype_;
  bool normalises_;
  Survey survey_;
  Outline outline_;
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
