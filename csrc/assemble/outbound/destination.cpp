#include "assemble/outbound/destination.h"

#include <c10/util/ScopeExit.h>

#include "assemble/nested/walk.h"
#include "core/convert/transfer.h"
#include "core/model/overlap.h"
#include "core/read_only/private_mapping.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/protocols.h"
#include "sources/protocols/tensor.h"

namespace tde {

void require_writable(const Block& destination, bool read_only, const char* name) {
  if (read_only) {
    fail(PyExc_ValueError, name, " is read-only");
  }
  if (overlaps_itself(destination)) {
    fail(PyExc_ValueError, name, " overlaps itself: several of its elements share memory (shape ",
         tuple_text(destination.shape), ", byte strides ", tuple_text(destination.strides), ")");
  }
}

Destination Destination::of_array(py::handle object, const char* name) {
  const Traits traits = classify_outermost(object);
  std::optional<ArrayView> view;
  if (traits.kind == Kind::NdArray || traits.kind == Kind::Other || traits.kind == Kind::Bytes) {
    // A destination is its memory, whatever its items are.
    Attempt attempt;
    view = read_array(object, traits, attempt).view;
    if (!view && attempt.any()) {
      attempt.raise();
    }
  }
  if (!view) {
    fail(PyExc_TypeError, "expected ", name, " to be a writable array of numbers, but found ",
         type_name(object));
  }
  require_writable(*view, view->read_only, name);
  if (view->provenance != Provenance::Own || view->element.encoding == Encoding::PaddedPairs) {
    fail(PyExc_ValueError, name, " is read-only in effect: a ", type_name(object),
         " gives a copy of its data, which a write would not reach");
  }
  Destination destination(std::move(*view), name);
  destination.ndarray_ = traits.kind == Kind::NdArray ? object : py::handle();
  return destination;
}

std::optional<Destination> Destination::of_tensor(py::handle object, const char* name) {
  const at::Tensor& tensor = unpack_tensor(object);
  if (!is_plain_tensor(object) || !is_plain_eager() || records_history(tensor)) {
    return std::nullopt;
  }
  // A tensor that copies on its first write gets its own memory here, and so has no overlap.
  Destination destination(view_tensor(tensor, /*for_writing=*/true), name);
  require_writable(destination.view, destination.view.read_only, name);
  destination.tensor_ = tensor;
  destination.storage_bytes_ = tensor.storage().nbytes();
  return destination;
}

bool Destination::has_moved() const {
  if (!is_tensor()) {
    return ndarray_ && !ndarray_lies_at(ndarray_, view);
  }
  return tensor_.storage().nbytes() != storage_bytes_ || !tensor_.sizes().equals(view.shape) ||
         tensor_.const_data_ptr() != view.data;
}

void Destination::require_unmoved() const {
  if (has_moved()) {
    fail(PyExc_RuntimeError, name_, " changed while the source was being read");
  }
}

void Destination::begin_writing() const {
  require_unmoved();
  if (is_tensor()) {
    tensor_.unsafeGetTensorImpl()->bump_version();
  }
}

bool Destination::may_show_elsewhere() const {
  const Span span = span_of(view);
  return !view.empty() && PrivateMapping::may_show(view.data + span.low, span.size());
}

// A destination may store its values byte-swapped, conjugated or negated. Each of those is its own
// inverse, so reading plain values as if they were stored so puts them in that form, and back.
bool Destination::is_encoded() const {
  return view.element.encoding == Encoding::Swapped || view.element.conjugate ||
         view.element.negate;
}

void Destination::toggle_encoding() const {
  if (is_encoded() && !has_moved()) {
    copy::copy(view.shape, target_of(view), view.input(), without_gil_or_signals);
  }
}

void Destination::write_by_way_of_copy(c10::function_ref<void(const Block&)> fill) const {
  const at::Tensor temporary = Placement().allocate(view.shape, view.element.type);
  Block between = block_of(temporary, /*for_writing=*/true);
  fill(between);
  begin_writing();
  between.element = is_encoded() ? view.element : between.element;
  copy::copy(view.shape, target_of(view), between.input(), without_gil);
}

void Destination::write_array(const ArrayView& source, const Rendering& rendering) const {
  const copy::Conversion throws_if_impossible({source.element.type}, view.element.type);
  const auto fill = [&](const Block& result) {
    transfer(source, rendering.target(rendering.as_data(result)),
             is_encoded() ? without_gil_or_signals : without_gil);
  };
  if (may_overlap(source, view) || may_show_elsewhere()) {
    return write_by_way_of_copy(fill);
  }
  begin_writing();
  fill(view);
  toggle_encoding();
}

bool Destination::write_nested(WalkContext& context, py::handle source,
                               const Rendering& rendering) const {
  const ScalarType type = view.element.type;
  const Dims shape = rendering.as_data(view).shape;
  bool overlaps = false;
  context.on_array = [&](const ArrayView& array) {
    const copy::Conversion throws_if_impossible({array.element.type}, type);
    overlaps = overlaps || may_overlap(array, view);
  };
  RowWriter checker(type, Rules::Exact);
  write_row(context, source, shape, checker);
  context.on_array = nullptr;
  if (!checker.deferred().empty()) {
    return false;
  }
  const auto guard = [this] { require_unmoved(); };
  const auto fill = [&](const Block& result) {
    RowWriter writer(type, Rules::Exact);
    writer.set_guard(guard);
    writer.aim(rendering.as_data(result), rendering.affine);
    write_row(context, source, shape, writer);
    writer.flush();
  };
  if (overlaps || context.findings.met_lazy_values || may_show_elsewhere()) {
    write_by_way_of_copy(fill);
    return true;
  }
  begin_writing();
  // The walk can be interrupted anywhere, so the values that it has not reached are made plain too.
  toggle_encoding();
  const auto encode_again = c10::make_scope_exit([this] { toggle_encoding(); });
  fill(view);
  return true;
}

}  // namespace tde
