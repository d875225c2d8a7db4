#include "assemble/batch/stack.h"

#include "assemble/batch/build.h"
#include "assemble/batch/subclasses.h"
#include "assemble/outbound/copy_into.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

constexpr auto locate_in_arrays = [](IntArrayRef index) { return "arrays" + index_text(index); };

bool has_fill_for_each(const StackArguments& arguments) {
  return !arguments.nulls.is_none() && is_mapping(arguments.nulls);
}

/// One call, from the point at which the dtype, if it is not to be inferred, is known.
struct Stacking {
  Stacking(py::handle arrays, const StackArguments& arguments, std::optional<ScalarType> dtype,
           bool stops_at_subclass = false)
      : options{locate_in_arrays,
                /*is_ragged=*/false,
                dtype,
                {has_fill_for_each(arguments) ? Py_None : arguments.nulls, "nulls"},
                arguments.transform,
                stops_at_subclass,
                has_fill_for_each(arguments) ? arguments.nulls : py::handle()},
        rows(RowSource::read(arrays, options)),
        batch(rows->find_ndim(1), kAdviceForRaggedRows.among_samples),
        transform(arguments.transform, (rows->measure(batch), batch.shape())) {}

  [[nodiscard]] py::object build(const PlaceOptions& place) const {
    return wrap_tensor(build_batch(*rows, batch, {}, transform, place));
  }

  RowOptions options;
  std::unique_ptr<RowSource> rows;
  BatchShape batch;
  SampleTransform transform;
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
  const std::optional<Destination> destination =
      tensor.defined() ? Destination::of_tensor(out, "out") : Destination::of_array(out, "out");
  const ArrayView* view = destination ? &destination->view : nullptr;
  const ScalarType type = view != nullptr ? view->element.type : tensor.scalar_type();
  const c10::Device device = view != nullptr ? device_of(*view) : tensor.device();
  require_fits_out(arguments, type, device);
  const Stacking stacking(arrays, arguments, type);
  const Rendering& rendering = stacking.transform.rendering();
  const Dims shape = view != nullptr ? view->shape : shape_of(tensor);
  if (const Dims wanted = rendering.result_shape(stacking.batch.shape()); shape != wanted) {
    fail(PyExc_ValueError, "expected out to have the batch's shape, ", tuple_text(wanted),
         ", but found ", tuple_text(shape));
  }
  const bool is_direct = view != nullptr && view->on_host() && !stacking.transform.needs_aten() &&
                         !(rendering.affine && c10::isComplexType(type));
  if (!is_direct || !stacking.rows->write_into(*destination, rendering)) {
    copy_into(out,
              stacking.build({.device = device, .non_blocking = arguments.place.non_blocking}));
  }
}

}  // namespace

py::object stack(py::handle arrays, const StackArguments& arguments) {
  if (!arguments.out.is_none()) {
    stack_into(arrays, arguments);
    return hold(arguments.out);
  }
  const bool only_stacks = !arguments.dtype && !arguments.transform.normalises() &&
                           arguments.transform.permute.is_none() &&
                           leaves_in_place(arguments.place);
  return keeping_class(arrays, only_stacks, [&](bool stops) {
    return Stacking(arrays, arguments, arguments.dtype, stops).build(arguments.place);
  });
}

}  // namespace tde
