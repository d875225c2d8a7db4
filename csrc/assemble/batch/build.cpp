#include "assemble/batch/build.h"

#include <c10/util/accumulate.h>

#include "assemble/batch/mask.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

at::Tensor build_through_aten(RowSource& rows, const BatchShape& batch, const Padding& padding,
                              const SampleTransform& transform, const PlaceOptions& place) {
  const Placement placement = place.from(*place.device);
  const TransformArguments& terms = transform.arguments();
  const Dims shape = batch.shape();
  py::object mask;
  int64_t values = 0;
  if (batch.last_ragged() > 0) {
    at::Tensor marks = mark_values(rows, batch, {}, padding.is_left, placement);
    const auto* first = marks.const_data_ptr<bool>();
    values = std::count(first, first + marks.numel(), true) *
             (c10::multiply_integers(shape) / std::max<int64_t>(marks.numel(), 1));
    mask = wrap_tensor(deliver_lengths(placement, std::move(marks)));
  }
  // Padding is not normalised, so then it is put in afterwards.
  const Padding first_padding = terms.normalises() ? Padding{.is_left = padding.is_left} : padding;
  py::object dtype = py::none();
  if (terms.normalises()) {
    const ScalarType type = rows.stage();
    std::ignore = padding.value.as(type, locate_in_rows);
    dtype = wrap_dtype(type);
  }
  at::Tensor plain = rows.write(first_padding, {}, placement);
  if (!plain.defined()) {
    const at::Tensor joined = rows.join(values, place);
    std::ignore = first_padding.value.as(joined.scalar_type(), locate_in_rows);
    plain = unpack_tensor(upcall::scatter(wrap_tensor(joined), mask, tuple_of_ints(shape),
                                          first_padding.value.number()));
  }
  py::object result = upcall::transform(wrap_tensor(plain), dtype, terms.permute, terms.scale,
                                        terms.mean, terms.deviation);
  if (mask && terms.normalises()) {
    const Dims& order = transform.rendering().order;
    result =
        upcall::refill(result, order.empty() ? mask : mask.attr("permute")(tuple_of_ints(order)),
                       padding.value.number());
  }
  return unpack_tensor(result);
}

}  // namespace

at::Tensor build_batch(RowSource& rows, const BatchShape& batch, const Padding& padding,
                       const SampleTransform& transform, const PlaceOptions& place) {
  const Placement placement = place.from(rows.home());
  at::Tensor result =
      transform.needs_aten() ? at::Tensor() : rows.write(padding, transform.rendering(), placement);
  if (!result.defined()) {
    result = build_through_aten(rows, batch, padding, transform,
                                {.device = placement.device(), .non_blocking = place.non_blocking});
  }
  return placement.settle(std::move(result));
}

}  // namespace tde
