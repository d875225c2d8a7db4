#include "assemble/nested/tensor_snapshot.h"

#include <ATen/ops/_assert_async.h>
#include <c10/core/GradMode.h>

#include <span>

#include "core/memory/placement.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// Compares as `type` on the host, as a failed assertion on a device would leave it unusable.
at::Tensor extremes_inside(const at::Tensor& values, ScalarType type, const at::Scalar& lowest,
                           const at::Scalar& highest) {
  const auto on_host = [type](const at::Tensor& extreme) { return extreme.to(c10::kCPU).to(type); };
  return on_host(values.min()).ge(lowest).logical_and(on_host(values.max()).le(highest));
}

/// A one-element bool tensor: whether every value is in `range`.
at::Tensor all_inside(const at::Tensor& values, const copy::Range& range) {
  if (values.is_floating_point()) {
    // Rounding the bounds to a narrower type could move them, so the extremes are widened instead.
    const at::Tensor wide = values.element_size() == 1 ? values.to(c10::kFloat) : values;
    return extremes_inside(wide, c10::kDouble, range.lowest_real, range.highest_real);
  }
  // As int64, a uint64 too large for any other type is negative.
  const bool is_unsigned = c10::isBarebonesUnsignedType(values.scalar_type());
  const at::Tensor wide = is_unsigned ? values.to(c10::kLong) : values;
  const auto highest = static_cast<int64_t>(std::min<uint64_t>(range.highest, INT64_MAX));
  return extremes_inside(wide, c10::kLong, is_unsigned ? 0 : range.lowest, highest);
}

}  // namespace

at::Tensor snapshot(py::handle tensor) {
  const c10::NoGradGuard no_grad;
  const at::Tensor& given = unpack_tensor(tensor);
  if (given.is_cpu() && (given.key_set().has(c10::DispatchKey::FuncTorchBatched) ||
                         given.key_set().has(c10::DispatchKey::Functionalize))) {
    fail(PyExc_BufferError,
         "a tensor's values cannot leave vmap or functionalize; return it from the transformed "
         "function first");
  }
  py::object source = hold(tensor);
  if (given.is_quantized()) {
    source = source.attr("dequantize")();
  } else if (given.layout() != c10::kStrided && !given.is_nested()) {
    source = source.attr("to_dense")();
  }
  at::Tensor result = Placement().allocate(shape_of(given), value_type(given));
  const py::object target = wrap_tensor(result);
  if (is_exact_tensor(tensor) || result.numel() == 0) {
    target.attr("copy_")(source);
    return result;
  }
  // A subclass with no data may let copy_ succeed and write nothing. Real values cannot equal two
  // different fills.
  for (const uint8_t fill : {0xA5, 0x00}) {
    const std::span bytes(static_cast<uint8_t*>(result.mutable_data_ptr()), result.nbytes());
    std::ranges::fill(bytes, fill);
    target.attr("copy_")(source);
    const std::span after(static_cast<const uint8_t*>(result.const_data_ptr()), result.nbytes());
    if (std::ranges::any_of(after, [fill](uint8_t byte) { return byte != fill; })) {
      return result;
    }
  }
  fail(PyExc_RuntimeError, "this ", type_name(tensor), " has no data to copy");
}

void require_tensor_fits(py::handle object, ScalarType to, Rules rules, Locator locate) {
  const at::Tensor& tensor = unpack_tensor(object);
  if (!may_not_fit(value_type(tensor), to, rules)) {
    return;
  }
  require_real(value_type(tensor), to, rules, locate);
  if (tensor.is_meta() || tensor.sym_numel() == 0) {
    return;
  }
  const bool is_plain = is_plain_memory(tensor);
  const bool is_device_memory = !tensor.is_cpu() && tensor.has_storage() &&
                                !tensor.key_set().has_any(c10::python_ks) &&
                                !tensor.key_set().has_any(c10::functorch_transforms_ks) &&
                                !tensor.key_set().has(c10::DispatchKey::Functionalize);
  if (!is_plain && !is_device_memory && !is_plain_eager()) {
    at::_assert_async(all_inside(tensor.detach(), range_for(to, rules)),
                      "a value does not fit " + dtype_name(to));
    return;
  }
  const HiddenFromModes hidden;
  if (!tensor.is_cpu() && all_inside(tensor.detach(), range_for(to, rules)).item<bool>()) {
    return;
  }
  require_fit(view_tensor(is_plain ? tensor : snapshot(object)), to, rules, locate);
}

}  // namespace tde
