// Measures the rows, and cuts them into pieces.
#include "assemble/batch/python_rows.h"

#include <c10/util/accumulate.h>

#include "assemble/nested/shape_check.h"
#include "core/convert/to_tensor.h"
#include "runtime/modes.h"
#include "runtime/native_stack.h"
#include "runtime/torch_python.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {

PythonRows::PythonRows(py::handle rows, std::optional<Interpretation> source,
                       const DtypeInference& dtype, const RowOptions& options)
    : rows_(hold(rows)),
      locate_{options.locate, index_},
      is_ragged_(options.is_ragged),
      context_(dtype, locate_, options.nulls, options.precedent, options.stops_at_subclass) {
  if (source) {
    context_.sources.remember(rows, std::move(*source));
  }
  if (!is_ragged_) {
    // To stack() with no `nulls`, None is no number, and so a TypeError.
    context_.nulls = options.nulls.is_given() ? context_.nulls : nullptr;
    return;
  }
  context_.advice_if_ragged = {"; rows may differ only along the axes in pad()'s dim"};
  if (py::object items = items_of(rows, classify(rows))) {
    rows_ = std::move(items);
  }
}

py::object PythonRows::items_of(py::handle object, const Traits& traits) {
  if (traits.kind == Kind::ListOrTuple) {
    return hold(object);
  }
  if (traits.kind == Kind::Tensor && unpack_tensor(object).is_nested()) {
    return steal_or_throw(PySequence_Tuple(object.attr("unbind")().ptr()));
  }
  if (ArrayView view; traits.kind == Kind::NdArray
                          ? view_ndarray(object, view)
                          : traits.kind != Kind::Other || object.is_none()) {
    return {};
  }
  Interpretation& source = *context_.sources.recall(object, traits).source;
  if (source.items.is(object)) {  // It may compute its items, so it is asked for them only once.
    source.items = steal_or_throw(PySequence_Tuple(object.ptr()));
  }
  return source.items && classify(source.items).kind == Kind::ListOrTuple ? source.items
                                                                          : py::object();
}

PythonRows::Depth PythonRows::depth_of(py::handle object, int64_t levels_above) {
  if (levels_above > kMaxDims) {
    refuse_depth(locate_({}));
  }
  require_stack();
  const py::object items = items_of(object, classify(object));
  if (!items) {
    const DtypeInference before = context_.dtype;
    const Dims shape = discover_shape(context_, object).shape;
    context_.dtype = before;
    return {std::ssize(shape), !context_.stands_for_null(object) && shape != Dims{0}};
  }
  Depth deepest;
  for (int64_t i = 0; i < PySequence_Fast_GET_SIZE(items.ptr()) && !deepest.is_known; ++i) {
    index_.push_back(i);
    const Depth each = depth_of(hold(PySequence_Fast_GET_ITEM(items.ptr(), i)), levels_above + 1);
    index_.pop_back();
    deepest = each.is_known ? each : Depth{std::max(deepest.axes, each.axes)};
    check_signals();
  }
  return {deepest.axes + 1, deepest.is_known};
}

void PythonRows::discover_even_shape() {
  DiscoveredShape found = discover_batch_shape(context_, rows_);
  if (found.shape.empty()) {
    fail(PyExc_TypeError,
         "expected arrays to be a sequence of samples, or an array whose first axis is the "
         "batch, but found a single ",
         type_name(rows_));
  }
  if (found.shape[0] == 0 && !found.device) {
    fail(PyExc_ValueError, "expected at least one sample in arrays, to give the batch its shape");
  }
  even_shape_ = std::move(found.shape);
  home_ = found.device;
}

int64_t PythonRows::find_ndim(int64_t least) {
  if (!is_ragged_) {
    discover_even_shape();
    return std::ssize(even_shape_);
  }
  const Depth depth = depth_of(rows_, 0);
  if (depth.axes == 0) {
    fail(PyExc_TypeError, "expected rows to be a sequence, an array or a list column, but found ",
         type_name(rows_));
  }
  if (depth.axes > kMaxDims) {
    refuse_depth(locate_({}));
  }
  const Precedent* precedent = context_.precedent;
  return depth.is_known ? depth.axes
                        : std::max({depth.axes, least,
                                    precedent != nullptr ? std::ssize(precedent->shape) : 0});
}

void PythonRows::measure(BatchShape& batch) {
  batch_ = &batch;
  if (!is_ragged_) {
    for (int64_t axis = 0; axis < batch.ndim(); ++axis) {
      batch.note(axis, even_shape_[axis], locate_);
    }
    return add_node(rows_, even_shape_[0]);
  }
  measure_node(rows_, 0);
  batch.consult(context_.precedent);
  if (type_of_empty_array_) {
    context_.dtype.fall_back_on(*type_of_empty_array_);
  }
  context_.dtype.note_empty(Rules::Exact);
}

void PythonRows::measure_node(py::handle object, int64_t axis) {
  batch_->tick();
  const Traits traits = classify(object);
  if (traits.kind == Kind::Other && context_.stands_for_null(object)) {
    if (!context_.nulls->is_given()) {
      refuse_null(locate_({}));
    }
    context_.note_null();
    return add_node({}, 0);
  }
  if (Block block; is_plain_ndarray(object, traits, block) && !block.empty()) {
    context_.dtype.note(block.element.type);
    home_ = home_.value_or(c10::kCPU);
    return add_array(object, traits, block.shape, axis);
  }
  const py::object items = items_of(object, traits);
  if (!items) {
    return measure_array(object, traits, axis);
  }
  const int64_t length = PySequence_Fast_GET_SIZE(items.ptr());
  if (length == 0 && axis > 0) {
    return add_node({}, 0);
  }
  const int64_t kept = batch_->note(axis, length, locate_);
  const int64_t first = batch_->skipped(axis, length, kept);
  if (axis == batch_->last_ragged()) {
    // Its first item shows the other axes, and the walk checks all the rest.
    const DiscoveredShape found = discover_shape(context_, items);
    for (int64_t d = 1; d < std::min(std::ssize(found.shape), batch_->ndim() - axis); ++d) {
      batch_->note(axis + d, found.shape[d], locate_);
    }
    home_ = home_ ? home_ : found.device;
    return add_node(kept == length
                        ? items
                        : steal_or_throw(PySequence_GetSlice(items.ptr(), first, first + kept)),
                    kept);
  }
  require_stack();
  batch_->note_split(axis);
  add_node({}, kept);
  if (axis == 0) {
    pieces_.reserve(kept + 1);
    lengths_.reserve(kept + 1);
  }
  index_.push_back(0);
  for (int64_t i = first; i < first + kept; ++i) {
    index_.back() = i;
    measure_node(hold(PySequence_Fast_GET_ITEM(items.ptr(), i)), axis + 1);
    if (PySequence_Fast_GET_SIZE(items.ptr()) != length) {
      index_.pop_back();
      fail(PyExc_RuntimeError, "the list at ", locate_({}),
           " changed size while it was being converted");
    }
  }
  index_.pop_back();
}

void PythonRows::measure_array(py::handle object, const Traits& traits, int64_t axis) {
  const DtypeInference before = context_.dtype;
  DiscoveredShape found = discover_shape(context_, object);
  Dims& shape = found.shape;
  home_ = home_ ? home_ : found.device;
  if (axis > 0 && is_empty(shape)) {
    type_of_empty_array_ = type_of_empty_array_.value_or(context_.dtype.type());
    context_.dtype = before;
    if (shape.size() == 1 && axis + 1 < batch_->ndim()) {
      return add_node({}, 0);
    }
  }
  add_array(object, traits, shape, axis);
}

void PythonRows::add_array(py::handle object, const Traits& traits, Dims& shape, int64_t axis) {
  if (std::ssize(shape) != batch_->ndim() - axis) {
    fail(PyExc_ValueError, "expected an array or a sequence of ", batch_->ndim() - axis,
         " axes at ", locate_({}), ", but found ",
         shape.empty() ? c10::str("a single ", type_name(object)) : "shape " + tuple_text(shape));
  }
  bool is_cut = false;
  Dims start;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    const int64_t kept = batch_->note(axis + d, shape[d], locate_);
    start.push_back(batch_->skipped(axis + d, shape[d], kept));
    is_cut |= std::exchange(shape[d], kept) != kept;
  }
  add_node(is_cut ? crop(object, traits, start, shape) : hold(object), shape[0]);
  for (int64_t d = 1; d < std::ssize(shape); ++d) {
    if (batch_->is_ragged(axis + d)) {
      lengths_.push_back(shape[d]);
    }
  }
  // What was read of a small row would take more memory than its values do.
  constexpr int64_t kFewestRemembered = 4096;
  if (traits.kind == Kind::Other && !is_cut && c10::multiply_integers(shape) < kFewestRemembered) {
    const std::optional<ArrayView>& view = context_.sources.recall(object, traits).source->view;
    if (view && is_free_to_read_again(traits, *view)) {
      context_.sources.forget(object);
    }
  }
}

py::object PythonRows::crop(py::handle array, const Traits& traits, IntArrayRef start,
                            IntArrayRef shape) {
  const py::tuple slices(shape.size());
  for (size_t d = 0; d < shape.size(); ++d) {
    slices[d] = py::slice(start[d], start[d] + shape[d], 1);
  }
  if (traits.kind == Kind::Range || traits.kind == Kind::Bytes) {
    return array[slices[0]];
  }
  if (traits.kind == Kind::Tensor && unpack_tensor(array).layout() != c10::kStrided) {
    return array.attr("to_dense")()[slices];
  }
  if ((traits.kind == Kind::NdArray && !holds_records(array)) || traits.kind == Kind::Tensor) {
    return array[slices];
  }
  Interpretation source = std::move(*context_.sources.recall(array, traits).source);
  context_.sources.forget(array);
  if (!source.view) {
    return source.items[slices];
  }
  const HiddenFromModes hidden;
  ArrayView& view = *source.view;
  at::Tensor tensor = !view.on_host()                    ? device_tensor(std::move(view))
                      : layout_obstacle(view) == nullptr ? share(std::move(view))
                                                         : to_tensor(std::move(view), {});
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    tensor = tensor.narrow(d, start[d], shape[d]);
    if (source.nulls) {
      source.nulls->data += start[d] * source.nulls->strides[d];
      source.nulls->shape[d] = shape[d];
    }
  }
  if (!source.nulls) {
    return wrap_tensor(std::move(tensor));
  }
  // A tensor cannot carry nulls, so the piece is a bare object that the cache knows the reading of.
  py::object piece = py::handle(reinterpret_cast<PyObject*>(&PyBaseObject_Type))();
  source.view = view_tensor(tensor);
  context_.sources.remember(piece, std::move(source));
  return piece;
}

c10::Device PythonRows::home() const {
  return home_.value_or(default_tensor_device());
}

}  // namespace tde
