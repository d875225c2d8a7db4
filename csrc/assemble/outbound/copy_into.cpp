#include "assemble/outbound/copy_into.h"

#include <c10/core/GradMode.h>

#include "assemble/nested/dense.h"
#include "assemble/nested/tensor_snapshot.h"
#include "assemble/outbound/destination.h"
#include "core/convert/to_tensor.h"
#include "core/read_only/protection.h"
#include "runtime/modes.h"
#include "runtime/streams.h"
#include "runtime/torch_python.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

constexpr auto locate_in_source = [](IntArrayRef index) { return "src" + index_text(index); };

void require_same_shape(IntArrayRef destination, IntArrayRef source) {
  if (destination != source) {
    fail(PyExc_ValueError, "expected src to have the shape of dst, ", tuple_text(destination),
         ", but found ", tuple_text(source));
  }
}

/// A source after its protocols have been tried. For a list or a number, nothing is set.
struct Origin {
  py::object tensor;  ///< The source itself, or a tensor over its device memory.
  std::optional<Interpretation> reading;  ///< For any other source that has protocols.
};

Origin read_source(py::handle source) {
  const Traits traits = classify(source);
  if (traits.kind == Kind::Tensor) {
    return {hold(source), std::nullopt};
  }
  if (traits.kind != Kind::NdArray && traits.kind != Kind::Other && traits.kind != Kind::Bytes) {
    return {};
  }
  Interpretation reading = interpret(source, traits, {Rules::Exact});
  if (reading.view && !reading.view->on_host()) {
    return {wrap_tensor(device_tensor(std::move(*reading.view))), std::nullopt};
  }
  return {{}, std::move(reading)};
}

WalkContext context_for(py::handle source, std::optional<Interpretation> reading, ScalarType type) {
  WalkContext context(Rules::Exact, type, locate_in_source);
  context.advice_if_ragged = {""};
  if (reading) {
    context.sources.remember(source, std::move(*reading));
  }
  return context;
}

void write_on_host(py::handle source, Origin origin, const Destination& destination) {
  const ScalarType type = destination.view.element.type;
  if (!origin.tensor && !(origin.reading && origin.reading->view)) {
    WalkContext context = context_for(source, std::move(origin.reading), type);
    destination.write_nested(context, source);
    return;
  }
  const py::handle tensor = origin.tensor;
  require_same_shape(destination.view.shape,
                     tensor ? shape_of(unpack_tensor(tensor)) : origin.reading->view->shape);
  const ArrayView view =
      tensor ? view_tensor(is_plain_tensor(tensor) ? unpack_tensor(tensor) : snapshot(tensor))
             : std::move(*origin.reading->view);
  require_fit(view, type, Rules::Exact, locate_in_source);
  destination.write_array(view);
}

/// Whether a write to `b` may change `a`.
bool storages_meet(const at::Tensor& a, const at::Tensor& b) {
  if (!a.has_storage() || !b.has_storage() || a.device() != b.device()) {
    return false;
  }
  const auto start = [](const at::Tensor& tensor) {
    return static_cast<const std::byte*>(
        tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get());
  };
  if (a.is_alias_of(b)) {
    return true;
  }
  const size_t size = b.storage().nbytes();
  return start(a) != nullptr && start(b) != nullptr &&
         ((std::less<>()(start(a), start(b) + size) &&
           std::less<>()(start(b), start(a) + a.storage().nbytes())) ||
          (b.is_cpu() && PrivateMapping::may_show(start(b), size)));
}

/// The source as a checked tensor that Tensor.copy_ can take.
py::object as_checked_tensor(py::handle source, Origin origin, const at::Tensor& destination) {
  const Dims shape = shape_of(destination);
  const ScalarType type = destination.scalar_type();
  if (!origin.tensor && !(origin.reading && origin.reading->view) && !is_plain_eager()) {
    // A list may hold traced tensors, which only a dense result can take in.
    WalkContext context = context_for(source, std::move(origin.reading), type);
    return wrap_tensor(assemble_dense(context, source, shape, Placement(destination.device())));
  }
  if (origin.tensor) {
    const at::Tensor& tensor = unpack_tensor(origin.tensor);
    require_same_shape(shape, shape_of(tensor));
    require_tensor_fits(origin.tensor, type, Rules::Exact, locate_in_source);
    if (tensor.layout() != c10::kStrided) {
      return origin.tensor.attr("to_dense")();
    }
    // ATen detects only some overlaps, and refuses those.
    return storages_meet(tensor, destination) ? origin.tensor.attr("clone")() : origin.tensor;
  }
  at::Tensor staged = Placement().allocate(shape, type);
  write_on_host(source, std::move(origin), Destination(view_tensor(staged, /*for_writing=*/true)));
  return wrap_tensor(Placement().deliver(std::move(staged)));
}

/// ATen has no flip for some dtypes, such as float8, so their bits are flipped as integers.
at::Tensor flipped(const at::Tensor& values, IntArrayRef dims) {
  const ScalarType type = values.scalar_type();
  if (values.element_size() > 1 && !c10::isBarebonesUnsignedType(type)) {
    return values.flip(dims);
  }
  const ScalarType bits = visit_word(values.element_size(), []<class Word>(Word) {
    return c10::CppTypeToScalarType<std::make_signed_t<Word>>::value;
  });
  return values.view(bits).flip(dims).view(type);
}

/// `reversed` lists the dimensions along which a device `destination` is to be written backwards.
void copy_into_tensor(py::handle destination, py::handle source, IntArrayRef reversed = {}) {
  Origin origin = read_source(source);
  const at::Tensor tensor = unpack_tensor(destination);
  const bool source_needs_aten = origin.tensor && (records_history(unpack_tensor(origin.tensor)) ||
                                                   !unpack_tensor(origin.tensor).is_cpu());
  if (const auto direct =
          source_needs_aten ? std::nullopt : Destination::of_tensor(destination, "dst")) {
    return write_on_host(source, std::move(origin), *direct);
  }
  if (tensor.layout() == c10::kStrided) {
    require_writable(layout_of(tensor), is_unprotected(tensor), "dst");
  }
  const py::object values = as_checked_tensor(source, std::move(origin), tensor);
  destination.attr("copy_")(
      reversed.empty() ? values : wrap_tensor(flipped(unpack_tensor(values), reversed)));
}

}  // namespace

void copy_into(py::handle destination, py::handle source) {
  if (is_tensor(destination)) {
    return copy_into_tensor(destination, source);
  }
  // No mode can follow a write to foreign memory.
  const HiddenFromModes hidden;
  Destination array = Destination::of_array(destination, "dst");
  ArrayView& view = array.view;
  if (view.on_host()) {
    return write_on_host(source, read_source(source), array);
  }
  const Dims reversed = make_strides_positive(view);
  if (const char* obstacle = layout_obstacle(view)) {
    fail(PyExc_ValueError, "cannot write to this device array: ", obstacle);
  }
  const at::Tensor tensor = share(std::move(view));
  const c10::NoGradGuard no_grad;
  copy_into_tensor(wrap_tensor(tensor), source, reversed);
  finish_queued_work(tensor.device());  // Its owner reads it on a stream of its own.
}

}  // namespace tde
