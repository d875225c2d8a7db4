#include "assemble/walk.h"

#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <map>

#include "assemble/position.h"
#include "assemble/tensor_values.h"
#include "core/to_tensor.h"
#include "runtime/modes.h"
#include "runtime/native_stack.h"
#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/numpy.h"
#include "sources/tensor.h"

namespace tde {
namespace {

/// Numbers stored between two looks for Ctrl-C. Any other item counts as kItemWork of them.
constexpr int64_t kSignalInterval = int64_t{1} << 18;
constexpr int64_t kItemWork = 16;
/// The check of the stack on entering the module leaves room for this many levels.
constexpr size_t kShallowDepth = 4;

/// Whether iterating runs none of the user's code.
bool holds_its_items(py::handle iterable) {
  PyTypeObject* type = Py_TYPE(iterable.ptr());
  return type->tp_iter == PyList_Type.tp_iter || type->tp_iter == PyTuple_Type.tp_iter ||
         PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0;
}

/// Whether it is an array.array or a bytearray whose few items are quicker to read than its buffer.
bool is_short_plain_buffer(py::handle object, const Traits& traits, IntArrayRef expected) {
  constexpr int64_t kMostItems = 16;
  return traits.agrees && traits.offers == 0 && traits.is_sequence && expected.size() == 1 &&
         expected[0] <= kMostItems && PyObject_CheckBuffer(object.ptr()) != 0 &&
         !PyMemoryView_Check(object.ptr());
}

/// Whether asking for the view a second time would cost less than remembering it: it shows the
/// object's own memory, and did not come from a stream that can be read only once.
bool is_free_to_read_again(const Traits& traits, const ArrayView& view) {
  const Provenance from = view.provenance;
  return traits.agrees && !view.column && view.on_host() &&
         (traits.is_sequence || !traits.type_offers(Offer::ArrowStream)) &&
         from != Provenance::Uncertain && from != Provenance::Copied && from != Provenance::Private;
}

[[gnu::noinline]] void become_tensor(Interpretation& on_device) {
  on_device = {{std::nullopt, wrap_tensor(device_tensor(std::move(*on_device.view)))}};
}

class Walk {
 public:
  Walk(Survey& survey, py::handle root, IntArrayRef shape, RowWriter* writer)
      : survey_(survey),
        dtype_(survey.dtype),
        root_(root),
        position_(shape, survey.rules, survey.locate),
        writer_(writer),
        skips_repeats_(writer == nullptr || is_empty(shape)) {}

  /// Returns whether the writer was kept to the end.
  bool run() {
    visit(root_, 0);
    return writer_ != nullptr;
  }

 private:
  void visit(py::handle object, size_t depth);
  void visit_list(py::handle list, size_t depth);
  void visit_iterable(py::handle iterable, size_t depth);
  void visit_foreign(py::handle object, const Traits& traits, size_t depth);
  void visit_items(py::handle object, py::handle items, size_t depth);
  void visit_number(py::handle number, Kind kind, size_t depth);
  // These have large frames, which must not become part of every level of the recursion.
  [[gnu::noinline]] void visit_range(py::handle range, size_t depth);
  [[gnu::noinline]] void visit_numpy_scalar(py::handle scalar, ScalarType type, size_t depth);
  [[gnu::noinline]] void visit_unknown(py::handle object, size_t depth);
  [[gnu::noinline]] void visit_ndarray(py::handle array, const Traits& traits, size_t depth);
  [[gnu::noinline]] void visit_tensor(py::handle object, size_t depth);
  [[gnu::noinline]] void visit_masked(py::handle object, const Traits& traits, size_t depth);
  [[gnu::noinline]] void visit_stored(const Readings::Entry& entry, Kind kind, size_t depth);

  /// Checks a host array, whose values count as being of `type`. Returns whether to write it.
  bool admit(ArrayView& view, ScalarType type, Kind kind, size_t depth);
  void admit_and_queue(py::handle object, ArrayView& view, Kind kind, size_t depth) {
    if (admit(view, view.element.type, kind, depth)) {
      writer_->queue_array(object, kind, view, position_.index(depth));
    }
  }
  void store_number(py::handle number, size_t depth) {
    survey_.met_lazy_values |=
        PyType_HasFeature(Py_TYPE(number.ptr()), Py_TPFLAGS_IMMUTABLETYPE) == 0;
    writer_->store_number(number, position_.index(depth),
                          [&](IntArrayRef) { return position_.where(depth); });
  }

  template <class TypeOrKind>
  void note(TypeOrKind met) {
    if (dtype_.note(met)) {
      stop_writing();
    }
  }
  void note_empty() {
    if (dtype_.note_empty(survey_.rules)) {
      stop_writing();
    }
  }
  void stop_writing() {
    flush();
    writer_ = nullptr;
  }
  void flush() {
    if (writer_ != nullptr) {
      writer_->flush();
    }
  }
  void tick(int64_t work) {
    work_until_signals_ -= work;
    if (work_until_signals_ <= 0) {
      work_until_signals_ = kSignalInterval;
      flush();
      check_signals();
    }
  }
  bool already_checked(py::handle sequence, size_t depth) {
    // Its parent and the walk hold two references; with no more, it cannot come again.
    return skips_repeats_ && sequence.ref_count() > 2 &&
           !checked_.try_emplace({sequence.ptr(), depth}, hold(sequence)).second;
  }
  [[nodiscard]] size_t levels_below(size_t depth) const { return position_.expected(depth).size(); }

  Survey& survey_;
  DtypeSearch& dtype_;
  py::handle root_;
  Position position_;
  RowWriter* writer_;  ///< Null while the walk only infers.
  int64_t work_until_signals_ = kSignalInterval;
  /// With no allocation to bound the work, a few lists that hold each other many times over could
  /// describe an endless walk. So then each sequence is checked only once at each depth.
  bool skips_repeats_;
  std::map<std::pair<PyObject*, size_t>, py::object> checked_;
};

void Walk::visit(py::handle object, size_t depth) {
  if (depth > kShallowDepth) {
    require_stack();
  }
  if (PyList_CheckExact(object.ptr())) {
    return visit_list(object, depth);
  }
  const Traits traits = classify(object);
  switch (traits.kind) {
    case Kind::ListOrTuple:
      return visit_list(object, depth);
    case Kind::Range:
      return visit_range(object, depth);
    case Kind::Bool:
    case Kind::Int:
    case Kind::Float:
    case Kind::Complex:
      return visit_number(object, traits.kind, depth);
    case Kind::NumPyScalar:
      return visit_numpy_scalar(object, traits.scalar_type, depth);
    case Kind::NdArray:
      return visit_ndarray(object, traits, depth);
    case Kind::Tensor:
      return visit_tensor(object, depth);
    case Kind::Bytes:
      if (survey_.rules == Rules::Exact && levels_below(depth) > 0) {
        return visit_foreign(object, traits, depth);
      }
      if (dtype_.is_given() && levels_below(depth) > 0) {
        return visit_iterable(object, depth);
      }
      [[fallthrough]];
    case Kind::String:
      refuse_string(object, position_.where(depth), PyExc_TypeError);
    case Kind::Symbolic:
      if (survey_.rules == Rules::Items) {
        throw SymbolicValue();
      }
      return visit_unknown(object, depth);
    case Kind::Storage:
    case Kind::Other:
      return visit_foreign(object, traits, depth);
  }
}

void Walk::visit_list(py::handle list, size_t depth) {
  const int64_t length = PySequence_Fast_GET_SIZE(list.ptr());
  position_.require_sequence(list, length, depth);
  if (length == 0) {
    return note_empty();
  }
  if (already_checked(list, depth)) {
    return;
  }
  const bool holds_numbers = levels_below(depth) == 1;
  const IntArrayRef at = position_.index(depth + 1);
  for (int64_t i = 0; i < length;) {
    PyObject* const* items = PySequence_Fast_ITEMS(list.ptr()) + i;
    position_.enter(depth, i);
    // Runs of plain numbers, and of arrays of one layout, are taken without a visit to each.
    int64_t done = 0;
    if (holds_numbers) {
      const int64_t most = std::min(length - i, kSignalInterval);
      const KindSet kinds = dtype_.harmless_kinds();
      done = writer_ == nullptr ? count_run(items, most, kinds)
                                : writer_->store_numbers(items, most, kinds, at);
    }
    if (done == 0 && writer_ != nullptr) {
      done = writer_->queue_alike(items, length - i, at);
    }
    if (done == 0) {
      visit(hold(*items), depth + 1);
    }
    i += std::max<int64_t>(done, 1);
    tick(done == 0 ? kItemWork : done);
    if (PySequence_Fast_GET_SIZE(list.ptr()) != length) {
      fail(PyExc_RuntimeError, "the list at ", position_.where(depth),
           " changed size while it was being converted");
    }
  }
}

void Walk::visit_range(py::handle range, size_t depth) {
  const auto length = static_cast<int64_t>(py::len(range));
  const auto small = [&](int64_t at, int64_t& value) {
    int overflow = 0;
    value = PyLong_AsLongLongAndOverflow(steal_or_throw(PySequence_GetItem(range.ptr(), at)).ptr(),
                                         &overflow);
    return overflow == 0 && value > -kMaxBytes && value < kMaxBytes;
  };
  int64_t first = 0;
  int64_t last = 0;
  if (length < 2 || levels_below(depth) != 1 || !small(0, first) || !small(length - 1, last)) {
    return visit_iterable(range, depth);
  }
  position_.require_sequence(range, length, depth);
  note(Kind::Int);
  if (writer_ == nullptr) {
    return;
  }
  if (is_integer(dtype_.type())) {
    const copy::Range limits = range_for(dtype_.type(), survey_.rules);
    if (!limits.holds(first) || !limits.holds(last)) {
      return visit_iterable(range, depth);  // Finds the value at fault.
    }
  }
  const int64_t step = (last - first) / (length - 1);
  for (int64_t done = 0; done < length && writer_->is_aimed(); done += kSignalInterval) {
    const int64_t count = std::min(length - done, kSignalInterval);
    position_.enter(depth, done);
    writer_->store_range(first + done * step, step, count, position_.index(depth + 1));
    tick(count);
  }
}

void Walk::visit_iterable(py::handle iterable, size_t depth) {
  flush();
  if (PySequence_Check(iterable.ptr()) != 0) {
    position_.require_sequence(iterable, static_cast<int64_t>(py::len(iterable)), depth);
  }
  const int64_t length = position_.expected(depth)[0];
  if (length == 0) {
    note_empty();
  }
  if (already_checked(iterable, depth)) {
    return;
  }
  const py::object iterator = steal_or_throw(PyObject_GetIter(iterable.ptr()));
  survey_.met_lazy_values |= !holds_its_items(iterable);
  for (int64_t i = 0;; ++i) {
    const auto item = py::reinterpret_steal<py::object>(PyIter_Next(iterator.ptr()));
    if (PyErr_Occurred() != nullptr) {
      throw py::error_already_set();
    }
    if (!item && i == length) {
      return;
    }
    if (!item || i == length) {
      position_.refuse_count(iterable, i, /*has_more=*/bool(item), depth);
    }
    position_.enter(depth, i);
    visit(item, depth + 1);
    flush();  // The next item may be the same buffer, refilled.
    tick(kItemWork);
  }
}

void Walk::visit_number(py::handle number, Kind kind, size_t depth) {
  position_.require_scalar(number, depth);
  note(kind);
  PyObject* item = number.ptr();
  if (writer_ == nullptr ||
      writer_->store_numbers(&item, 1, kAllKinds, position_.index(depth)) == 1) {
    return;
  }
  if (dtype_.is_open() && PyLong_CheckExact(item) && is_integer(dtype_.type())) {
    return stop_writing();  // Too large for int64, but a later float would make that no error.
  }
  store_number(number, depth);
}

void Walk::visit_numpy_scalar(py::handle scalar, ScalarType type, size_t depth) {
  if (type == ScalarType::Undefined) {
    return visit_unknown(scalar, depth);
  }
  position_.require_scalar(scalar, depth);
  if (type == dtype_.type() && writer_ != nullptr && !writer_->normalises()) {
    note(type);
    std::memcpy(writer_->address(position_.index(depth)), numpy_scalar_data(scalar), size_of(type));
    return;
  }
  ArrayView view = view_numpy_scalar(scalar, type);
  admit_and_queue(scalar, view, Kind::NumPyScalar, depth);
}

/// An object that is neither an array nor a sequence is usable only with a dtype, as a number or as
/// a row.
void Walk::visit_unknown(py::handle object, size_t depth) {
  const Rules rules = survey_.rules;
  const bool from_numpy = classify(object).kind == Kind::NumPyScalar;
  if (from_numpy && !(dtype_.is_given() && (rules == Rules::Items || is_long_double(object)))) {
    fail(PyExc_TypeError, "torch has no dtype for the ", type_name(object), " at ",
         position_.where(depth), "; convert it with .astype() first");
  }
  if (!dtype_.is_given()) {
    fail(
        rules == Rules::Items ? PyExc_RuntimeError : PyExc_TypeError, "Could not infer dtype of ",
        type_name(object), " at ", position_.where(depth),
        rules == Rules::Stack
            ? "; default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists"
            : ": expected a number, an array or a sequence");
  }
  if (rules == Rules::Items && levels_below(depth) > 0 &&
      (Py_TYPE(object.ptr())->tp_iter != nullptr || PySequence_Check(object.ptr()) != 0)) {
    return visit_iterable(object, depth);
  }
  if (rules == Rules::Exact && PyNumber_Check(object.ptr()) == 0) {
    fail(PyExc_TypeError, "expected a number, an array or a sequence at ", position_.where(depth),
         ", but found ", type_name(object));
  }
  position_.require_scalar(object, depth);
  if (writer_ != nullptr) {
    store_number(object, depth);
  }
}

bool Walk::admit(ArrayView& view, ScalarType type, Kind kind, size_t depth) {
  position_.require_array(view.shape, kind, depth, survey_.takes_tensor_as_number);
  view.strides.resize(view.shape.size());
  note(type);
  if (writer_ != nullptr && may_not_fit(view.element.type, dtype_.type(), survey_.rules)) {
    if (dtype_.is_open()) {
      stop_writing();  // A later item may yet widen the dtype.
    } else {
      require_fit(view, dtype_.type(), survey_.rules,
                  [&](IntArrayRef inner) { return position_.where(depth, inner); });
    }
  }
  if (survey_.on_array) {
    survey_.on_array(view);
  }
  return writer_ != nullptr && !view.empty();
}

void Walk::visit_ndarray(py::handle array, const Traits& traits, size_t depth) {
  if (traits.library->has_mask && survey_.rules != Rules::Stack && depth > 0) {
    return visit_masked(array, traits, depth);
  }
  ArrayView view;
  return is_taken_whole(traits, survey_.rules, depth > 0) && view_ndarray(array, view)
             ? admit_and_queue(array, view, traits.kind, depth)
             : visit_foreign(array, traits, depth);
}

void Walk::visit_tensor(py::handle object, size_t depth) {
  const at::Tensor& tensor = unpack_tensor(object);
  const bool is_plain = is_exact_tensor(object) && is_plain_memory(tensor);
  const bool has_modes = !is_plain_eager();
  const ScalarType type = value_type(tensor);
  if (survey_.rules == Rules::Items && tensor.requires_grad() && c10::GradMode::is_enabled()) {
    // It opens as torch's warning does, so that the same filters apply.
    TORCH_WARN_ONCE(
        "Converting a tensor with requires_grad=True to a scalar, or to a row of a new tensor, "
        "drops its gradient. torch.stack keeps it, and .detach() says that the loss is meant.");
  }
  if (survey_.rules == Rules::Items && dtype_.is_given() && levels_below(depth) == 0 &&
      !has_modes && c10::isComplexType(type) && !c10::isComplexType(dtype_.type()) &&
      dtype_.type() != ScalarType::Bool && tensor.sym_numel() == 1) {
    return visit_unknown(object, depth);  // torch takes it if its imaginary part is zero.
  }
  const bool has_history = survey_.keeps_history && records_history(tensor);
  // Among fake tensors, a real one is a constant.
  if (is_plain && !has_history && (!has_modes || is_faking() || is_only_observed())) {
    ArrayView view = view_tensor(tensor);
    return admit_and_queue(object, view, Kind::Tensor, depth);
  }
  flush();
  Dims shape = shape_of(tensor);
  position_.require_array(shape, Kind::Tensor, depth, survey_.takes_tensor_as_number);
  note(type);
  if (writer_ == nullptr) {
    return;
  }
  const bool stays_on_device = writer_->leaves_host() && !tensor.is_cpu() &&
                               !may_not_fit(type, dtype_.type(), survey_.rules);
  if (!has_modes && !has_history && !stays_on_device) {
    return visit_foreign(object, classify(object), depth);
  }
  if (is_plain) {
    ArrayView view = view_tensor(tensor);
    admit(view, type, Kind::Tensor, depth);
  } else if (survey_.rules == Rules::Exact) {
    require_tensor_fits(object, dtype_.type(),
                        [&](IntArrayRef inner) { return position_.where(depth, inner); });
  }
  if (writer_ != nullptr) {
    writer_->defer(object, position_.index(depth));
  }
}

/// Inside a sequence a masked element is NaN, as in torch, which only some dtypes can hold.
void Walk::visit_masked(py::handle object, const Traits& traits, size_t depth) {
  static Imported count_masked("numpy.ma", "count_masked");
  flush();
  const auto masked = count_masked.get()(object).cast<int64_t>();
  ArrayView view;
  const bool is_numeric = view_ndarray(object, view);
  if (masked == 0 && !is_numeric) {
    return visit_foreign(object, traits, depth);
  }
  const ScalarType own_type = is_numeric ? view.element.type : inferred_type(Kind::Float);
  if (masked > 0) {
    if (survey_.on_array && is_numeric) {
      survey_.on_array(view);
    }
    note(own_type);
    if (c10::isIntegralType(dtype_.type(), /*includeBool=*/true)) {
      if (!dtype_.is_open()) {
        fail(PyExc_TypeError, "cannot store the ", masked, " masked values at ",
             position_.where(depth), " as ", dtype_name(dtype_.type()),
             "; call .filled() first, or ask for a floating dtype");
      }
      stop_writing();  // A later item may yet widen the dtype.
    }
    const py::object filled =
        object.attr("astype")(c10::isComplexType(own_type) ? "c16" : "f8").attr("filled")(NAN);
    view = ArrayView();
    if (classify(filled).kind != Kind::NdArray || !view_ndarray(filled, view)) {
      fail(PyExc_TypeError, "expected an array of numbers from the ", type_name(object), " at ",
           position_.where(depth));
    }
  }
  if (admit(view, own_type, Kind::NdArray, depth)) {
    writer_->store_array(view, position_.index(depth));
  }
}

/// Any object that has to be read through a protocol.
void Walk::visit_foreign(py::handle object, const Traits& traits, size_t depth) {
  if (survey_.rules == Rules::Items &&
      is_short_plain_buffer(object, traits, position_.expected(depth))) {
    return visit_iterable(object, depth);
  }
  if (!traits
           .agrees) {  // A library that we know runs none of the user's code to hand over an array.
    flush();
  }
  // An object that only the walk refers to was made by its sequence, and will not be met again.
  const bool is_transient = object.ref_count() == 1 && !object.is(root_);
  Readings::Entry& entry = survey_.readings.recall(object, traits);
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
      survey_.readings.forget(object);
    }
    flush();
    return visit_items(object, items, depth);
  }

  ArrayView& view = *source.view;
  const bool written = admit(view, source.type(), traits.kind, depth);
  if (is_free_to_read_again(traits, view)) {
    if (written) {
      writer_->queue_view(std::move(view), position_.index(depth));
    }
    return survey_.readings.forget(object);
  }
  if (written) {
    writer_->store_array(view, position_.index(depth));
  }
  const ScalarType type = dtype_.type();
  const bool lossless = source.type() == type && (view.element.type == type || is_integer(type));
  // Unless the result can stand in for it, a source that may be a copy is best not kept. Its
  // sequence, the walk and its entry hold three references; with no more, this walk will not meet
  // it again.
  const bool is_spent =
      written && writer_->is_aimed() && !writer_->is_dense_result() && object.ref_count() <= 3 &&
      (traits.agrees || !dtype_.is_open()) &&
      (view.protocol == Protocol::ArrayMethod || view.protocol == Protocol::ArrayInterface);
  if (is_transient || is_spent) {
    survey_.readings.forget(object);
  } else if (written && writer_->is_dense_result() && (lossless || !dtype_.is_open())) {
    // The result now holds its values, so the source, which may be a copy, can go.
    entry.stored = writer_->address(position_.index(depth));
    entry.depth = depth;
    entry.stored_type = type;
    entry.source.reset();
  }
}

/// An object that was met before, in this pass or the last, and is read back from that result.
void Walk::visit_stored(const Readings::Entry& entry, Kind kind, size_t depth) {
  ArrayView view;
  view.data = entry.stored;
  view.shape = Dims(position_.expected(entry.depth));
  view.strides = row_major_strides(view.shape, size_of(entry.stored_type));
  view.element = {entry.stored_type};
  const IntArrayRef at = position_.index(depth);
  if (admit(view, entry.stored_type, kind, depth) && view.data != writer_->address(at)) {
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
  if (const Traits traits = classify(items); traits.library->has_mask) {
    return visit_masked(items, traits, depth);
  }
  // An object array of no dimensions may hold itself.
  require_stack();
  if (Py_EnterRecursiveCall(" in an object array") != 0) {
    PyErr_Clear();
    fail(PyExc_ValueError, "the object array at ", position_.where(depth), " has a cycle");
  }
  const auto leave = c10::make_scope_exit(Py_LeaveRecursiveCall);
  visit(items, depth);
}

}  // namespace

void infer_row(Survey& survey, py::handle row, IntArrayRef shape) {
  Walk(survey, row, shape, nullptr).run();
}

bool write_row(Survey& survey, py::handle row, IntArrayRef shape, RowWriter& writer) {
  return Walk(survey, row, shape, &writer).run();
}

}  // namespace tde
