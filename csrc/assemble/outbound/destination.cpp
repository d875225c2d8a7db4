#include "assemble/outbound/destination.h"

#include "assemble/nested/walk.h"
#include "core/model/overlap.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/protocols.h"
#include "sources/tensor.h"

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

ArrayView read_destination(py::handle object, const char* name) {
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
  return std::move(*view);
}

std::optional<ArrayView> view_destination(py::handle object, const char* name) {
  const at::Tensor& tensor = unpack_tensor(object);
  if (!is_exact_tensor(object) || !is_plain_memory(tensor) || !is_plain_eager() ||
      records_history(tensor)) {
    return std::nullopt;
  }
  // A tensor that copies on its first write gets its own memory here, and so has no overlap.
  ArrayView view = view_tensor(tensor, /*for_writing=*/true);
  require_writable(view, view.read_only, name);
  return view;
}

void begin_writing(const at::Tensor& tensor, const ArrayView& view, const char* name) {
  if (tensor.const_data_ptr() != view.data && !view.empty()) {
    fail(PyExc_RuntimeError, name, " changed while the source was being read");
  }
  tensor.unsafeGetTensorImpl()->bump_version();
}

CheckedSource::CheckedSource(WalkContext& context, py::handle source, std::optional<ArrayView> view,
                             const Block& destination)
    : context_(context), source_(source), view_(std::move(view)), destination_(destination) {
  const ScalarType type = destination.element.type;
  const auto inspect = [&](const ArrayView& array) {
    const copy::Conversion throws_if_impossible({array.element.type}, type);
    overlaps_ = overlaps_ || may_overlap(array, destination);
  };
  if (view_) {
    inspect(*view_);
    require_fit(*view_, type, Rules::Exact, context.locate);
    return;
  }
  RowWriter checker(type, Rules::Exact);
  context.on_array = inspect;
  write_row(context, source, destination.shape, checker);
  context.on_array = nullptr;
  overlaps_ = overlaps_ || context.met_lazy_values;
  needs_aten_ = !checker.deferred().empty();
}

void CheckedSource::write(Affine affine) {
  const Element stored = destination_.element;
  if (!overlaps_) {
    write_directly(destination_, affine);
  } else {
    const at::Tensor temporary = Placement().allocate(destination_.shape, stored.type);
    const Block between = block_of(temporary, /*for_writing=*/true);
    write_directly(between, affine);
    copy::copy(between.shape, target_of(destination_), between.input(), without_gil);
  }
  // The destination may store its values byte-swapped, conjugated or negated. Each of those is its
  // own inverse, so reading the plain values as if they were stored so puts them in that form.
  if (stored.encoding == Encoding::Swapped || stored.conjugate || stored.negate) {
    copy::copy(destination_.shape, target_of(destination_), destination_.input(), without_gil);
  }
}

void CheckedSource::write_directly(const Block& block, Affine affine) {
  RowWriter writer(block.element.type, Rules::Exact);
  writer.aim(block, affine);
  if (view_) {
    writer.store_array(*view_, {});
  } else {
    write_row(context_, source_, block.shape, writer);
    writer.flush();
  }
}

}  // namespace tde
