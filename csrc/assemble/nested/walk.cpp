// The walk's steps over sequences and numbers.
#include "assemble/nested/walk.h"

#include "assemble/nested/walker.h"
#include "runtime/native_stack.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

/// The check of the stack on entering the module leaves room for this many levels.
constexpr size_t kShallowDepth = 4;

/// Whether iterating runs none of the user's code.
bool holds_its_items(py::handle iterable) {
  PyTypeObject* type = Py_TYPE(iterable.ptr());
  return type->tp_iter == PyList_Type.tp_iter || type->tp_iter == PyTuple_Type.tp_iter ||
         PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0;
}

}  // namespace

void Walk::visit(py::handle object, size_t depth) {
  if (depth > kShallowDepth) {
    require_stack();
  }
  if (PyList_CheckExact(object.ptr())) {
    return visit_list(object, depth);
  }
  if (!is_classified(object)) {
    flush();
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
      if (is_exact(context_.rules) && levels_below(depth) > 0) {
        return visit_foreign(object, traits, depth);
      }
      if (dtype_.is_given() && levels_below(depth) > 0) {
        return visit_iterable(object, depth);
      }
      [[fallthrough]];
    case Kind::String:
      refuse_string(object, check_.where(depth), PyExc_TypeError);
    case Kind::Symbolic:
      if (context_.rules == Rules::Items) {
        throw SymbolicValue();
      }
      return visit_unknown(object, depth);
    case Kind::Storage:
    case Kind::Other:
      return object.is_none() && context_.nulls != nullptr ? visit_null(depth)
                                                           : visit_foreign(object, traits, depth);
  }
}

void Walk::visit_list(py::handle list, size_t depth) {
  const int64_t length = PySequence_Fast_GET_SIZE(list.ptr());
  check_.require_sequence(list, length, depth);
  if (length == 0) {
    return note_empty();
  }
  if (already_checked(list, depth)) {
    return;
  }
  const bool holds_numbers = levels_below(depth) == 1;
  const IntArrayRef at = check_.index(depth + 1);
  for (int64_t i = 0; i < length;) {
    PyObject* const* items = PySequence_Fast_ITEMS(list.ptr()) + i;
    check_.enter(depth, i);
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
      fail(PyExc_RuntimeError, "the list at ", check_.where(depth),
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
  check_.require_sequence(range, length, depth);
  note(Kind::Int);
  if (writer_ == nullptr) {
    return;
  }
  if (is_integer(dtype_.type())) {
    const copy::Range limits = range_for(dtype_.type(), context_.rules);
    if (!limits.holds(first) || !limits.holds(last)) {
      return visit_iterable(range, depth);  // Finds the value at fault.
    }
  }
  const int64_t step = (last - first) / (length - 1);
  for (int64_t done = 0; done < length && writer_->is_aimed(); done += kSignalInterval) {
    const int64_t count = std::min(length - done, kSignalInterval);
    check_.enter(depth, done);
    writer_->store_range(first + done * step, step, count, check_.index(depth + 1));
    tick(count);
  }
}

void Walk::visit_iterable(py::handle iterable, size_t depth) {
  flush();
  if (PySequence_Check(iterable.ptr()) != 0) {
    check_.require_sequence(iterable, static_cast<int64_t>(py::len(iterable)), depth);
  }
  const int64_t length = check_.expected(depth)[0];
  if (length == 0) {
    note_empty();
  }
  if (already_checked(iterable, depth)) {
    return;
  }
  const py::object iterator = steal_or_throw(PyObject_GetIter(iterable.ptr()));
  context_.findings.met_lazy_values |= !holds_its_items(iterable);
  for (int64_t i = 0;; ++i) {
    const auto item = py::reinterpret_steal<py::object>(PyIter_Next(iterator.ptr()));
    if (PyErr_Occurred() != nullptr) {
      throw py::error_already_set();
    }
    if (!item && i == length) {
      return;
    }
    if (!item || i == length) {
      check_.refuse_count(iterable, i, /*has_more=*/bool(item), depth);
    }
    check_.enter(depth, i);
    visit(item, depth + 1);
    flush();  // The next item may be the same buffer, refilled.
    tick(kItemWork);
  }
}

void Walk::visit_number(py::handle number, Kind kind, size_t depth) {
  check_.require_scalar(number, depth);
  note(kind);
  PyObject* item = number.ptr();
  if (writer_ == nullptr || writer_->store_numbers(&item, 1, kAllKinds, check_.index(depth)) == 1) {
    return;
  }
  if (dtype_.is_open() && PyLong_CheckExact(item) && is_integer(dtype_.type())) {
    return stop_writing();  // Too large for int64, but a later float would make that no error.
  }
  store_number(number, depth);
}

void Walk::visit_numpy_scalar(py::handle scalar, ScalarType type, size_t depth) {
  if (type == ScalarType::Undefined) {
    return context_.rules == Rules::Batch ? visit_foreign(scalar, classify(scalar), depth)
                                          : visit_unknown(scalar, depth);
  }
  check_.require_scalar(scalar, depth);
  if (type == dtype_.type() && writer_ != nullptr && !writer_->normalises()) {
    note(type);
    std::memcpy(writer_->address(check_.index(depth)), numpy_scalar_data(scalar), size_of(type));
    return;
  }
  ArrayView view = view_numpy_scalar(scalar, type);
  admit_and_queue(scalar, view, Kind::NumPyScalar, depth);
}

bool Walk::admit_null(size_t depth) {
  if (context_.nulls == nullptr || !context_.nulls->is_given()) {
    refuse_null(check_.where(depth));
  }
  const FillValue& nulls = *context_.nulls;
  if (writer_ != nullptr && !nulls.fits(dtype_.type())) {
    if (!dtype_.is_open()) {
      std::ignore = nulls.as(dtype_.type(), [&](IntArrayRef) { return check_.where(depth); });
    }
    stop_writing();  // A later item may yet widen the dtype.
  }
  return writer_ != nullptr;
}

/// A None that stands for a sequence is a null in each of its places.
void Walk::visit_null(size_t depth) {
  context_.note_null();
  note_empty();
  if (!admit_null(depth)) {
    return;
  }
  if (levels_below(depth) == 0) {
    PyObject* number = context_.nulls->number().ptr();
    if (writer_->store_numbers(&number, 1, kAllKinds, check_.index(depth)) == 0) {
      store_number(number, depth);
    }
    return;
  }
  for (int64_t i = 0; i < check_.expected(depth)[0]; ++i) {
    check_.enter(depth, i);
    visit_null(depth + 1);
    tick(kItemWork);
  }
}

/// An object that is neither an array nor a sequence is usable only with a dtype, as a number or as
/// a row.
void Walk::visit_unknown(py::handle object, size_t depth) {
  const Rules rules = context_.rules;
  const char* advice = object.is_none() && rules == Rules::Batch ? kAdviceForNull
                       : PyDict_Check(object.ptr()) && context_.nulls == nullptr
                           ? "; as_tensors() converts what a dict holds"
                           : "";
  const bool from_numpy = classify(object).kind == Kind::NumPyScalar;
  if (from_numpy && !(dtype_.is_given() && (rules == Rules::Items || is_long_double(object)))) {
    fail(PyExc_TypeError, "torch has no dtype for the ", type_name(object), " at ",
         check_.where(depth), "; convert it with .astype() first");
  }
  if (!dtype_.is_given()) {
    fail(
        rules == Rules::Items ? PyExc_RuntimeError : PyExc_TypeError, "Could not infer dtype of ",
        type_name(object), " at ", check_.where(depth),
        rules == Rules::Stack
            ? "; default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists"
            : ": expected a number, an array or a sequence",
        advice);
  }
  if (rules == Rules::Items && levels_below(depth) > 0 &&
      (Py_TYPE(object.ptr())->tp_iter != nullptr || PySequence_Check(object.ptr()) != 0)) {
    return visit_iterable(object, depth);
  }
  if (is_exact(rules) && PyNumber_Check(object.ptr()) == 0) {
    fail(PyExc_TypeError, "expected a number, an array or a sequence at ", check_.where(depth),
         ", but found ", type_name(object), advice);
  }
  check_.require_scalar(object, depth);
  if (writer_ != nullptr) {
    store_number(object, depth);
  }
}

void infer_row(WalkContext& context, py::handle row, IntArrayRef shape) {
  Walk(context, row, shape, nullptr).run();
}

bool write_row(WalkContext& context, py::handle row, IntArrayRef shape, RowWriter& writer) {
  return Walk(context, row, shape, &writer).run();
}

}  // namespace tde
