#include "assemble/batch/pad.h"

#include <ATen/ops/equal.h>

#include "assemble/batch/row_source.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"

namespace tde {
namespace {

/// An int or a sequence of them. If `count` is not 0, there must be that many, or one for all.
Dims read_integers(py::handle given, const char* name, size_t count = 0) {
  const auto read = [&](py::handle item) -> int64_t {
    if (PyIndex_Check(item.ptr()) == 0 || PyBool_Check(item.ptr())) {
      fail(PyExc_TypeError, "expected ", name, " to be an int or a tuple of them, but found ",
           std::string(py::repr(given)));
    }
    return std::clamp<int64_t>(
        PyNumber_AsSsize_t(steal_or_throw(PyNumber_Index(item.ptr())).ptr(), nullptr), -kMaxBytes,
        2 * kMaxBytes);
  };
  if (!PyTuple_Check(given.ptr()) && !PyList_Check(given.ptr())) {
    return Dims(std::max<size_t>(count, 1), read(given));
  }
  Dims integers;
  for (const py::handle item : py::tuple(hold(given))) {
    integers.push_back(read(item));
  }
  if (count == 0 ? integers.empty() : integers.size() != count) {
    fail(PyExc_ValueError, "expected ", name,
         count == 0 ? " to name an axis" : " to have one entry for each axis in dim",
         ", but found ", std::string(py::repr(given)));
  }
  return integers;
}

void require_rows_of_values(int64_t ndim) {
  if (ndim < 2) {
    fail(PyExc_ValueError,
         "expected each of rows to be an array or a sequence, but found single numbers; stack() "
         "takes "
         "those");
  }
}

BatchShape shape_for(RowSource& rows, const PadArguments& arguments) {
  const Dims dims = read_integers(arguments.dim, "dim");
  const bool has_length = !arguments.length.is_none();
  const Dims lengths =
      has_length ? read_integers(arguments.length, "length", dims.size()) : Dims(dims.size(), -1);
  const Dims multiples = read_integers(arguments.multiple_of, "multiple_of", dims.size());
  int64_t least = 2;
  for (const int64_t dim : dims) {
    least = std::max(least, std::min(dim < 0 ? 1 - dim : 2 + dim, kMaxDims));
  }
  const int64_t ndim = rows.find_ndim(least);
  require_rows_of_values(ndim);
  BatchShape extents(ndim, "; rows may differ only along the axes in dim");
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = dims[i] + (dims[i] < 0 ? ndim : 1);
    if (axis < 1 || axis >= ndim || extents.is_ragged(axis)) {
      fail(PyExc_ValueError, "expected dim to name different axes of a sample, which has ",
           ndim - 1, ", but found ", std::string(py::repr(arguments.dim)));
    }
    if (has_length && lengths[i] < 0) {
      fail(PyExc_ValueError, "expected length to be 0 or more, but found ", lengths[i]);
    }
    if (multiples[i] < 1) {
      fail(PyExc_ValueError, "expected multiple_of to be 1 or more, but found ", multiples[i]);
    }
    extents.make_ragged(axis, lengths[i], multiples[i], arguments.truncate);
  }
  return extents;
}

/// Delivers a mask or offsets. A graph that is being captured cannot read the host, so there they
/// are written by the device itself.
at::Tensor deliver_lengths(const Placement& placement, at::Tensor filled) {
  static Imported fill_runs("torch_dlpack_ext._aten", "fill_runs");
  const c10::Device device = placement.device();
  if (device.is_cpu() || !is_plain_eager() || !is_capturing(device.type())) {
    return placement.deliver(std::move(filled));
  }
  at::Tensor result = placement.allocate_on_device(filled.sizes(), filled.scalar_type());
  fill_runs.get()(wrap_tensor(result), wrap_tensor(std::move(filled)));
  return result;
}

/// The shape of the mask that RowSource::mark() writes.
Dims marked_shape(const BatchShape& extents) {
  Dims shape = extents.shape();
  for (int64_t axis = 0; axis < extents.ndim(); ++axis) {
    shape[axis] = extents.is_in_mask(axis) ? shape[axis] : 1;
  }
  return shape;
}

/// A host mask that broadcasts against the result, which `rendering` permutes.
at::Tensor mark_values(RowSource& rows, const BatchShape& extents, const Rendering& rendering,
                       bool pads_left, const Placement& placement) {
  at::Tensor mask =
      placement.allocate(rendering.result_shape(marked_shape(extents)), ScalarType::Bool);
  if (mask.numel() > 0) {
    rows.mark(rendering.as_data(block_of(mask, /*for_writing=*/true)), pads_left);
  }
  return mask;
}

/// The mask for the caller, which has only the batch's axis and the ragged ones.
at::Tensor make_mask(RowSource& rows, const BatchShape& extents, const Rendering& rendering,
                     bool pads_left, const Placement& placement) {
  const Dims whole = rendering.result_shape(marked_shape(extents));
  Dims shape;
  Dims others;
  for (int64_t d = 0; d < extents.ndim(); ++d) {
    const int64_t axis = rendering.order.empty() ? d : rendering.order[d];
    if (axis == 0 || extents.is_ragged(axis)) {
      shape.push_back(whole[d]);
    } else if (whole[d] != 1) {
      others.push_back(d);
    }
  }
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, ScalarType::Bool);
  }
  at::Tensor mask = mark_values(rows, extents, rendering, pads_left, placement);
  if (!others.empty()) {
    const HiddenFromModes hidden;
    const at::Tensor any = mask.any(others, /*keepdim=*/true);
    if (!at::equal(any.expand_as(mask), mask)) {
      fail(PyExc_ValueError,
           "cannot make a mask, as lengths differ inside a sample along an axis that the mask "
           "lacks; "
           "add that axis to dim");
    }
    mask = placement.allocate(any.sizes(), ScalarType::Bool).copy_(any);
  }
  mask.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return deliver_lengths(placement, std::move(mask));
}

/// For rows or terms that autograd, a device or a tracer holds, and for complex values to
/// normalise.
at::Tensor pad_through_aten(RowSource& rows, const BatchShape& extents, const Padding& padding,
                            const SampleTransform& transform, const PadArguments& arguments) {
  static Imported refill("torch_dlpack_ext._aten", "refill");
  const c10::Device device = arguments.place.from(rows.home()).device();
  const PlaceOptions place{.device = device, .non_blocking = arguments.place.non_blocking};
  const Placement placement = place.from(device);
  const at::Tensor mask =
      deliver_lengths(placement, mark_values(rows, extents, {}, padding.is_left, placement));
  if (!arguments.transform.normalises()) {
    return transform.apply(rows.pad_with_aten(padding, mask, place), arguments.dtype);
  }
  const ScalarType type = rows.stage();
  std::ignore = padding.value.as(type, locate_in_rows);
  const FillValue zero(py::int_(0), "value");
  const at::Tensor batch =
      transform.apply(rows.pad_with_aten({zero, padding.is_left}, mask, place), type);
  const Dims& order = transform.rendering().order;
  return unpack_tensor(refill.get()(wrap_tensor(batch),
                                    wrap_tensor(order.empty() ? mask : mask.permute(order)),
                                    padding.value.number()));
}

}  // namespace

std::pair<at::Tensor, at::Tensor> pad(py::handle rows, const PadArguments& arguments) {
  if (arguments.side != "right" && arguments.side != "left") {
    fail(PyExc_ValueError, "expected side to be 'right' or 'left', but found '", arguments.side,
         "'");
  }
  const FillValue value(arguments.value, "value");
  if (!value.is_given()) {
    fail(PyExc_TypeError, "expected value to be a number, but found None");
  }
  if (classify(rows).kind == Kind::ListOrTuple && PySequence_Fast_GET_SIZE(rows.ptr()) == 0) {
    fail(PyExc_ValueError, "expected at least one sample in rows, to give the batch its shape");
  }
  const FillValue nulls(arguments.nulls, "nulls");
  const auto source = RowSource::read(rows, arguments.dtype, nulls, arguments.transform);
  BatchShape extents = shape_for(*source, arguments);
  source->measure(extents);
  const SampleTransform transform(arguments.transform, extents.shape());
  if (const int64_t axis = transform.varying_axis(); axis >= 0 && extents.is_ragged(axis)) {
    fail(PyExc_ValueError, "expected mean and std not to vary along axis ", axis - 1,
         ", which is padded");
  }

  const Padding padding{value, arguments.side == "left"};
  const Placement placement = arguments.place.from(source->home());
  at::Tensor batch;
  if (!transform.needs_aten()) {
    batch = source->pad(padding, transform.rendering(), placement);
  }
  if (!batch.defined()) {
    batch = placement.settle(pad_through_aten(*source, extents, padding, transform, arguments));
  }
  return {std::move(batch),
          arguments.return_mask
              ? make_mask(*source, extents, transform.rendering(), padding.is_left, placement)
              : at::Tensor()};
}

std::pair<at::Tensor, at::Tensor> pack(py::handle rows, std::optional<ScalarType> dtype,
                                       py::handle nulls, const PlaceOptions& place) {
  const FillValue fill(nulls, "nulls");
  const TransformArguments plain{Py_None, Py_None, Py_None, Py_None};
  const auto source = RowSource::read(rows, dtype, fill, plain);
  const int64_t ndim = source->find_ndim(2);
  require_rows_of_values(ndim);
  BatchShape extents(ndim, "; rows may differ only along their first axis");
  extents.make_ragged(1);
  extents.join_rows();
  source->measure(extents);

  Dims shape = extents.shape();
  const int64_t count = shape[0];
  const Placement placement = place.from(source->home());
  at::Tensor offsets = placement.allocate(count + 1, ScalarType::Long);
  auto* const ends = offsets.mutable_data_ptr<int64_t>();
  source->write_offsets(ends);
  shape.erase(shape.begin());
  shape[0] = ends[count];
  at::Tensor values = placement.settle(source->join(shape, place));
  return {std::move(values), deliver_lengths(placement, std::move(offsets))};
}

}  // namespace tde
