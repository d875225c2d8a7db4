// The walk's steps over ndarrays, tensors and whatever is read through a protocol.
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include "assemble/nested/tensor_snapshot.h"
#include "assemble/nested/walker.h"
#include "core/convert/to_tensor.h"
#include "runtime/modes.h"
#include "runtime/native_stack.h"
#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// Whether it is an array.array or a bytearray whose few items are quicker to read than its buffer.
bool is_short_plain_buffer(py::handle object, const Traits& traits, IntArrayRef expected) {
  constexpr int64_t kMostItems = 16;
  return traits.agrees && traits.offers == 0 && traits.is_sequence && expected.size() == 1 &&
         expected[0] <= kMostItems && PyObject_CheckBuffer(object.ptr()) != 0 &&
         !PyMemoryView_Check(object.ptr());
}

[[gnu::noinline]] void become_tensor(Interpretation& on_device) {
  on_device = {{std::nullopt, wrap_tensor(device_tensor(std::move(*on_device.view)))}};
}

}  // namespace

bool Walk::admit(ArrayView& view, ScalarType type, Kind kind, size_t depth) {
  check_.require_array(view.shape, kind, depth);
  view.strides.resize(view.shape.size());
  note(type);
  if (writer_ != nullptr && may_not_fit(view.element.type, dtype_.type(), context_.rules)) {
    if (dtype_.is_open()) {
      stop_writing();  // A later item may yet widen the dtype.
    } else {
      require_fit(view, dtype_.type(), context_.rules,
                  [&](IntArrayRef inner) { return check_.where(depth, inner); });
    }
  }
  if (context_.on_array) {
    context_.on_array(view);
  }
  return writer_ != nullptr && !view.empty();
}

void Walk::visit_ndarray(py::handle array, const Traits& traits, size_t depth) {
  const bool is_item = depth > 0 || context_.rules == Rules::Batch;
  if (traits.library->is_null && context_.rules == Rules::Batch) {
    return visit_null(depth);
  }
  if (traits.library->has_mask && context_.rules != Rules::Stack && is_item) {
    return visit_masked(array, traits, depth);
  }
  ArrayView view;
  return is_taken_whole(traits, context_.rules, is_item) && view_ndarray(array, view)
             ? admit_and_queue(array, view, traits.kind, depth)
             : visit_foreign(array, traits, depth);
}

void Walk::visit_tensor(py::handle object, size_t depth) {
  const at::Tensor& tensor = unpack_tensor(object);
  const bool is_plain = is_plain_tensor(object);
  const bool has_own_dispatch = tensor.key_set().has(c10::DispatchKey::Python);
  if (context_.tensors.stops_at_subclass && !is_plain && !has_own_dispatch) {
    flush();
    if (overrides_torch_function(object)) {
      throw MetSubclass();
    }
  }
  const bool has_modes = !is_plain_eager();
  const ScalarType type = value_type(tensor);
  if (context_.rules == Rules::Items && tensor.requires_grad() && c10::GradMode::is_enabled()) {
    // It opens as torch's warning does, so that the same filters apply.
    TORCH_WARN_ONCE(
        "Converting a tensor with requires_grad=True to a scalar, or to a row of a new tensor, "
        "drops its gradient. torch.stack keeps it, and .detach() says that the loss is meant.");
  }
  if (context_.rules == Rules::Items && dtype_.is_given() && levels_below(depth) == 0 &&
      !has_modes && c10::isComplexType(type) && !c10::isComplexType(dtype_.type()) &&
      dtype_.type() != ScalarType::Bool && tensor.sym_numel() == 1) {
    return visit_unknown(object, depth);  // torch takes it if its imaginary part is zero.
  }
  const bool is_followed =
      context_.tensors.keeps_history &&
      (records_history(tensor) || (has_own_dispatch && context_.tensors.stops_at_subclass));
  // Among fake tensors, a real one is a constant.
  if (is_plain && !is_followed && (!has_modes || is_faking() || is_only_observed())) {
    ArrayView view = view_tensor(tensor);
    return admit_and_queue(object, view, Kind::Tensor, depth);
  }
  flush();
  Dims shape = shape_of(tensor);
  check_.require_array(shape, Kind::Tensor, depth);
  note(type);
  if (writer_ == nullptr) {
    return;
  }
  const bool stays_on_device = writer_->leaves_host() && !tensor.is_cpu() &&
                               !may_not_fit(type, dtype_.type(), context_.rules);
  if (!has_modes && !is_followed && !stays_on_device) {
    return visit_foreign(object, classify(object), depth);
  }
  if (is_plain) {
    ArrayView view = view_tensor(tensor);
    admit(view, type, Kind::Tensor, depth);
  } else if (is_exact(context_.rules)) {
    require_tensor_fits(object, dtype_.type(), Rules::Exact,
                        [&](IntArrayRef inner) { return check_.where(depth, inner); });
  }
  if (writer_ != nullptr) {
    writer_->defer(object, check_.index(depth));
  }
}

/// To a batch call a masked element is a null. Otherwise, inside a sequence, it is NaN, as in
/// torch, which only some dtypes can hold.
void Walk::visit_masked(py::handle object, const Traits& traits, size_t depth) {
  static Imported count_masked("numpy.ma", "count_masked");
  flush();
  const auto masked = count_masked.get()(object).cast<int64_t>();
  ArrayView view;
  const bool is_numeric = view_ndarray(object, view);
  if (masked == 0 ? !is_numeric : context_.rules == Rules::Batch) {
    return visit_foreign(object, traits, depth);
  }
  const ScalarType own_type = is_numeric ? view.element.type : inferred_type(Kind::Float);

  if (masked > 0) {
    if (context_.on_array && is_numeric) {
      context_.on_array(view);
    }
    note(own_type);
    if (c10::isIntegralType(dtype_.type(), /*includeBool=*/true)) {
      if (!dtype_.is_open()) {
        fail(PyExc_TypeError, "cannot store the ", masked, " masked values at ",
             check_.where(depth), " as ", dtype_name(dtype_.type()),
             "; call .filled() first, or ask for a floating dtype");
      }
      stop_writing();  // A later item may yet widen the dtype.
    }
    const py::object filled =
        object.attr("astype")(c10::isComplexType(own_type) ? "c16" : "f8").attr("filled")(NAN);
    view = ArrayView();
    if (classify(filled).kind != Kind::NdArray || !view_ndarray(filled, view)) {
      fail(PyExc_TypeError, "expected an array of numbers from the ", type_name(object), " at ",
           check_.where(depth));
    }
  }
  if (admit(view, own_type, Kind::NdArray, depth)) {
    writer_->store_array(view, check_.index(depth));
  }
}

/// Any object that has to be read through a protocol.
void Walk::visit_foreign(py::handle object, const Traits& traits, size_t depth) {
  if (context_.rules == Rules::Items &&
      is_short_plain_buffer(object, traits, check_.expected(depth))) {
    return visit_iterable(object, depth);
  }
  if (writer_ != nullptr) {
    writer_->flush_before_reading(object);
  }
  // An object that only the walk refers to was made by its sequence, and will not be met again.
  const bool is_transient = object.ref_count() == 1 && !object.is(root_);
  SourceCache::Entry& entry = context_.sources.recall(object, traits);
  if (!entry.source) {
    return visit_stored(entry, traits.kind, depth);
  }
  Interpretation& source = *entry.source;
  if (source.view && !source.view->on_host() && writer_ != nullptr) {
    become_tensor(source);
  }
  if (!source.view) {
    const py::object items = source.items;
    if (is_transient || !items || (items.is(object) && traits.offers == 0)) {
      context_.sources.forget(object);
    }
    flush();
    return visit_items(object, items, depth);
  }
  visit_read(object, traits, entry, is_transient, depth);
}

/// An object that has given a view. This is not inlined, as nested sequences would each pay for its
/// stack.
[[gnu::noinline]] void Walk::visit_read(py::handle object, const Traits& traits,
                                        SourceCache::Entry& entry, bool is_transient,
                                        size_t depth) {
  Interpretation& source = *entry.source;

  ArrayView& view = *source.view;
  const bool written = admit(view, source.type(), traits.kind, depth);
  if (source.nulls) {
    if (written) {
      writer_->store_array(view, check_.index(depth));
    }
    fill_marked(*source.nulls, source.nulls->data, 0, depth);
    return;
  }
  if (is_free_to_read_again(traits, view)) {
    if (written) {
      writer_->queue_view(object, std::move(view), check_.index(depth), context_.locate);
    }
    return context_.sources.forget(object);
  }
  if (written) {
    writer_->store_array(view, check_.index(depth));
  }
  const ScalarType type = dtype_.type();
  const bool lossless = source.type() == type && (view.element.type == type || is_integer(type));
  const bool is_stored = written && writer_->is_aimed();
  // A source that may be a copy is let go, or the batch would be held twice. Its sequence, the walk
  // and its entry hold three references; with no more, this walk will not meet it again.
  const bool is_spent =
      is_stored && object.ref_count() <= 3 && (traits.agrees || !dtype_.is_open()) &&
      (view.protocol == Protocol::ArrayMethod || view.protocol == Protocol::ArrayInterface);
  if (!is_transient && is_stored && (lossless || !dtype_.is_open()) && writer_->stand_in()) {
    entry = {hold(object), nullptr, writer_->stand_in(), writer_->address(check_.index(depth)),
             depth};
  } else if (is_transient || (is_spent && !writer_->stand_in())) {
    context_.sources.forget(object);
  }
}

void Walk::fill_marked(const Block& nulls, const std::byte* marks, int64_t axis, size_t depth) {
  if (axis == nulls.ndim()) {
    return *marks != std::byte{0} ? visit_null(depth) : void();
  }
  const int64_t length = nulls.shape[axis];
  const bool is_run = axis + 1 == nulls.ndim() && nulls.strides[axis] == 1;
  for (int64_t i = 0; i < length; ++i) {
    if (is_run) {
      const auto* next = static_cast<const std::byte*>(std::memchr(marks + i, 1, length - i));
      if (next == nullptr) {
        return;
      }
      i = next - marks;
    }
    check_.enter(depth, i);
    fill_marked(nulls, marks + i * nulls.strides[axis], axis + 1, depth + 1);
    tick(1);
  }
}

/// An object that was met before, in this pass or the last, and is read back from that result.
[[gnu::noinline]] void Walk::visit_stored(const SourceCache::Entry& entry, Kind kind,
                                          size_t depth) {
  ArrayView view;
  view.data = entry.stored;
  view.shape = Dims(check_.expected(entry.depth));
  view.strides = Dims(IntArrayRef(entry.result->strides).slice(entry.depth));
  view.element = {entry.result->type};
  const IntArrayRef at = check_.index(depth);
  if (admit(view, entry.result->type, kind, depth) && view.data != writer_->address(at)) {
    writer_->store_array(view, at);
  }
}

/// An object that is no array. `items` are itself, or what stands for it, or null.
void Walk::visit_items(py::handle object, py::handle items, size_t depth) {
  if (!items) {
    return visit_unknown(object, depth);
  }
  if (items.is(object)) {
    return visit_iterable(object, depth);
  }
  if (items.is_none() && context_.rules == Rules::Batch) {
    return visit_null(depth);
  }
  if (const Traits traits = classify(items); traits.library->has_mask) {
    return visit_masked(items, traits, depth);
  }
  // An object array of no dimensions may hold itself.
  require_stack();
  if (Py_EnterRecursiveCall(" in an object array") != 0) {
    PyErr_Clear();
    fail(PyExc_ValueError, "the object array at ", check_.where(depth), " has a cycle");
  }
  const auto leave = c10::make_scope_exit(Py_LeaveRecursiveCall);
  visit(items, depth);
}

}  // namespace tde
