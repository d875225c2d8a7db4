// Walker: its visits to arrays and tensors, which are copied in bulk.
#include <c10/util/ScopeExit.h>

#include "core/modes.h"
#include "core/to_tensor.h"
#include "core/torch_python.h"
#include "sources/dlpack.h"
#include "sources/numpy.h"
#include "sources/tensor.h"
#include "sources/walker.h"

namespace tde {

void Walker::remember(py::handle object, Reading reading) {
  known_[object.ptr()] = {hold(object), std::make_unique<Reading>(std::move(reading))};
}

Walker::Known& Walker::recall(py::handle object, const Traits& traits) {
  if (const auto found = known_.find(object.ptr()); found != known_.end()) {
    return found->second;
  }
  if (traits.kind == Kind::Tensor) {
    remember(object, {view_tensor(snapshot(object)), {}});
  } else if (spares_capsules_ && PyCapsule_CheckExact(object.ptr())) {
    remember(object, {peek_capsule(object), {}});
  } else {
    remember(object, read(object, traits,
                          style_ == Style::Construct ? like_torch(dtype_given_) : Manner::Natural));
  }
  return known_.at(object.ptr());
}

Target Walker::target(size_t depth, std::byte* out) const {
  return {out, IntArrayRef(strides_).slice(depth), type_};
}

/// Checks a host array's shape and values. Returns whether to copy it now.
bool Walker::admit(ArrayView& view, Kind kind, size_t depth) {
  require_shape(view.shape, kind, depth);
  view.strides.resize(view.shape.size());
  note(view.natural_type());
  if (pass_ != Pass::Infer && may_not_fit(view.element.type, type_, fit_)) {
    if (inferring_) {
      pass_ = Pass::Infer;  // A later item may yet widen the dtype.
    } else {
      require_fit(view, type_, fit_, [&](IntArrayRef inner) { return where(depth, inner); });
    }
  }
  if (observe_) {
    observe_(view);
  }
  return pass_ == Pass::Write;
}

void Walker::enqueue(py::handle object, ArrayView& view, Kind kind, size_t depth, std::byte* out) {
  if (!admit(view, kind, depth) || view.empty()) {
    return;
  }
  if (batch_.full()) {
    flush();
  }
  batch_.add(view.shape, target(depth, out), view.source());
  queued_.push_back(hold(object));
  data_if_like_model_ = nullptr;
  if (kind != Kind::NumPyScalar && !may_not_fit(view.element.type, type_, fit_)) {
    data_if_like_model_ = kind == Kind::Tensor ? data_if_like_tensor : data_if_like_ndarray;
    model_depth_ = depth;
  }
}

/// Queues the leading items that are laid out like the last array queued, and so need no checks
/// of their own. Returns how many. No Python code runs.
int64_t Walker::enqueue_alike(PyObject* const* items, int64_t count, size_t depth, std::byte* out,
                              int64_t step) {
  if (data_if_like_model_ == nullptr || depth != model_depth_ || pass_ != Pass::Write) {
    return 0;
  }
  const py::handle model = queued_.back();
  int64_t done = 0;
  for (; done < count && !batch_.full() && Py_TYPE(items[done]) == Py_TYPE(model.ptr()); ++done) {
    const std::byte* data = data_if_like_model_(model, items[done]);
    if (data == nullptr) {
      break;
    }
    batch_.add_like_last(out + done * step, data);
    queued_.push_back(hold(items[done]));
  }
  return done;
}

void Walker::flush() {
  data_if_like_model_ = nullptr;
  if (!queued_.empty()) {
    batch_.run(without_gil);
    queued_.clear();
  }
}

void Walker::visit_tensor(py::handle object, size_t depth, std::byte* out) {
  const at::Tensor& tensor = unpack_tensor(object);
  const bool is_plain = is_exact_tensor(object) && is_plain_memory(tensor);
  const bool is_watched = !is_plain_eager();
  const ScalarType type = value_type(tensor);
  if (style_ == Style::Construct && dtype_given_ && depth == shape_.size() && !is_watched &&
      c10::isComplexType(type) && !c10::isComplexType(type_) && tensor.sym_numel() == 1) {
    return visit_unknown(object, depth, out);  // torch takes it if its imaginary part is zero.
  }
  if (is_plain && (!is_watched || is_faking())) {  // Among fake tensors, a real one is a constant.
    ArrayView view = view_tensor(tensor);
    return enqueue(object, view, Kind::Tensor, depth, out);
  }
  flush();
  Dims shape = shape_of(tensor);
  require_shape(shape, Kind::Tensor, depth);
  note(type);
  const bool stays_on_device =
      keeps_device_tensors_ && !tensor.is_cpu() && !may_not_fit(type, type_, fit_);
  if (pass_ == Pass::Infer) {
    return;
  }
  if (!is_watched && !stays_on_device) {
    return visit_foreign(object, classify(object), depth, out);
  }
  if (is_plain) {
    ArrayView view = view_tensor(tensor);
    admit(view, Kind::Tensor, depth);
  }
  holes_.push_back({(out - data_) / size_of(type_), hold(object)});
}

/// Inside a sequence a masked element is NaN, as in torch, which only some dtypes can hold.
void Walker::visit_masked(py::handle object, const Traits& traits, size_t depth, std::byte* out) {
  static Imported count_masked("numpy.ma", "count_masked");
  flush();
  const auto masked = count_masked.get()(object).cast<int64_t>();
  ArrayView view;
  const bool is_numeric = view_ndarray(object, view);
  if (masked == 0 && !is_numeric) {
    return visit_foreign(object, traits, depth, out);
  }
  if (masked > 0) {
    const ScalarType own_type = is_numeric ? view.element.type : inferred_type(Kind::Float);
    if (observe_ && is_numeric) {
      observe_(view);
    }
    note(own_type);
    if (c10::isIntegralType(type_, /*includeBool=*/true)) {
      if (!inferring_) {
        fail(PyExc_TypeError, "cannot store the ", masked, " masked values at ", where(depth),
             " as ", dtype_name(type_), "; call .filled() first, or ask for a floating dtype");
      }
      pass_ = Pass::Infer;  // A later item may yet widen the dtype.
    }
    const py::object filled =
        object.attr("astype")(c10::isComplexType(own_type) ? "c16" : "f8").attr("filled")(NAN);
    view = ArrayView();
    if (classify(filled).kind != Kind::NdArray || !view_ndarray(filled, view)) {
      fail(PyExc_TypeError, "expected an array of numbers from the ", type_name(object), " at ",
           where(depth));
    }
    view.sequence_type = own_type;
  }
  if (admit(view, Kind::NdArray, depth)) {
    transfer(view, target(depth, out), rounding_);
  }
}

void Walker::visit_foreign(py::handle object, const Traits& traits, size_t depth, std::byte* out) {
  flush();
  // An object that only the walk refers to was made by its sequence, and will not be met again.
  const bool is_passing = object.ref_count() == 1 && !object.is(root_);
  Known& known = recall(object, traits);
  if (!known.reading) {
    ArrayView view;
    view.data = known.stored;
    view.shape = Dims(IntArrayRef(shape_).slice(known.depth));
    view.strides = row_major_strides(view.shape, size_of(known.stored_type));
    view.element = {known.stored_type};
    if (admit(view, traits.kind, depth) && view.data != out) {
      transfer(view, target(depth, out), rounding_);
    }
    return;
  }

  Reading& reading = *known.reading;
  if (reading.view && !reading.view->on_host() && pass_ != Pass::Infer) {
    at::Tensor tensor = device_tensor(std::move(*reading.view));
    const c10::Device home = tensor.device();
    reading = {std::nullopt, wrap_tensor(publish(std::move(tensor), home, /*shared=*/true))};
  }
  if (!reading.view) {
    const py::object items = reading.items;
    if (is_passing || !items || (items.is(object) && traits.offers == 0)) {
      known_.erase(object.ptr());
    }
    if (!items) {
      return visit_unknown(object, depth, out);
    }
    if (items.is(object)) {
      return visit_iterable(object, depth, out);
    }
    if (Py_EnterRecursiveCall(" in an object array") !=
        0) {  // One of no dimensions may hold itself.
      PyErr_Clear();
      fail(PyExc_ValueError, "the object array at ", where(depth), " has a cycle");
    }
    const auto leave = c10::make_scope_exit(Py_LeaveRecursiveCall);
    return visit(items, depth, out);
  }

  ArrayView& view = *reading.view;
  const bool copied = admit(view, traits.kind, depth);
  if (copied) {
    transfer(view, target(depth, out), rounding_);
  }
  const bool lossless =
      view.natural_type() == type_ && (view.element.type == type_ || is_integer(type_));
  if (is_passing) {
    known_.erase(object.ptr());
  } else if (copied && style_ != Style::Fill && !view.empty() && (lossless || !inferring_)) {
    // The result now holds its values, so the source, which may be a copy, can go.
    known.stored = out;
    known.depth = depth;
    known.stored_type = type_;
    reads_back_ = true;
    known.reading.reset();
  }
}

}  // namespace tde
