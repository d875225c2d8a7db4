// Walker: the passes, and their visits to sequences and numbers.
#include "sources/walker.h"

#include <array>

#include "core/element_types.h"
#include "core/torch_python.h"
#include "sources/numpy.h"

namespace tde {
namespace {

/// Numbers stored between two looks for Ctrl-C. Any other item counts as kItemWork of them.
constexpr int64_t kSignalInterval = int64_t{1} << 18;
constexpr int64_t kItemWork = 16;

}  // namespace

Walker::Walker(py::handle root, Style style, std::optional<ScalarType> dtype, Locator locate)
    : root_(root),
      style_(style),
      fit_(style == Style::Fill ? Fit::Exact : Fit::LikeTorch),
      rounding_(style == Style::Construct ? copy::Rounding::ThroughDouble : copy::Rounding::Direct),
      locate_(locate),
      dtype_given_(dtype.has_value()),
      inferring_(!dtype),
      type_(dtype.value_or(ScalarType::Bool)),
      noted_kinds_(dtype ? kAllKinds : kind_bit(Kind::Bool)),
      batch_(rounding_) {}

bool Walker::walk(Pass pass, std::byte* data, IntArrayRef strides) {
  alignas(16) std::array<std::byte, sizeof(c10::complex<double>)> discarded{};
  pass_ = pass;
  data_ = pass == Pass::Write ? data : discarded.data();
  strides_.assign(shape_.size(), 0);
  index_.assign(shape_.size(), 0);
  const bool empty = is_empty(shape_);
  if (pass == Pass::Write && !empty) {
    std::ranges::copy(strides, strides_.begin());
  }
  skips_repeats_ = empty || pass == Pass::Infer;
  checked_.clear();
  holes_.clear();
  scalars_ = ScalarStore(type_, fit_);
  work_until_signals_ = kSignalInterval;

  visit(root_, 0, data_);
  flush();
  data_ = nullptr;
  inferring_ = false;
  return pass_ == pass;
}

void Walker::note(ScalarType type) {
  if (dtype_given_ || type == type_) {
    return;
  }
  const ScalarType wider = promote(type_, type);
  if (wider == type_) {
    return;
  }
  if (!inferring_) {
    fail(PyExc_RuntimeError, "the data changed while it was being converted");
  }
  flush();
  type_ = wider;
  pass_ = Pass::Infer;
}

void Walker::tick(int64_t work) {
  work_until_signals_ -= work;
  if (work_until_signals_ <= 0) {
    work_until_signals_ = kSignalInterval;
    flush();
    check_signals();
  }
}

bool Walker::already_checked(py::handle sequence, size_t depth) {
  // Its parent and the walk hold two references; with no more, it cannot come again.
  return skips_repeats_ && sequence.ref_count() > 2 &&
         !checked_.try_emplace({sequence.ptr(), depth}, hold(sequence)).second;
}

void Walker::visit(py::handle object, size_t depth, std::byte* out) {
  if (PyList_CheckExact(object.ptr())) {
    return visit_list(object, depth, out);
  }
  const Traits traits = classify(object);
  switch (traits.kind) {
    case Kind::ListOrTuple:
      return visit_list(object, depth, out);
    case Kind::Range:
      return visit_range(object, depth, out);
    case Kind::Bool:
    case Kind::Int:
    case Kind::Float:
    case Kind::Complex:
      return visit_number(object, traits.kind, depth, out);
    case Kind::NumPyScalar: {
      if (traits.scalar_type == ScalarType::Undefined) {
        return visit_unknown(object, depth, out);
      }
      require_scalar(object, depth);
      if (traits.scalar_type == type_ && pass_ == Pass::Write) {
        std::memcpy(out, numpy_scalar_data(object), size_of(type_));
        return;
      }
      ArrayView view = view_numpy_scalar(object, traits.scalar_type);
      return enqueue(object, view, traits.kind, depth, out);
    }
    case Kind::NdArray: {
      if (traits.library == Library::NumPyMasked && style_ != Style::Collate && depth > 0) {
        return visit_masked(object, traits, depth, out);
      }
      ArrayView view;
      return view_ndarray(object, view) ? enqueue(object, view, traits.kind, depth, out)
                                        : visit_foreign(object, traits, depth, out);
    }
    case Kind::Tensor:
      return visit_tensor(object, depth, out);
    case Kind::Bytes:
      if (dtype_given_ && depth < shape_.size()) {
        return visit_iterable(object, depth, out);
      }
      [[fallthrough]];
    case Kind::String:
      refuse_string(object, depth, PyExc_TypeError);
    case Kind::Symbolic:
      if (style_ == Style::Construct) {
        throw SymbolicValue();
      }
      return visit_unknown(object, depth, out);
    case Kind::Storage:
    case Kind::Other:
      return visit_foreign(object, traits, depth, out);
  }
}

void Walker::visit_list(py::handle list, size_t depth, std::byte* out) {
  const int64_t length = PySequence_Fast_GET_SIZE(list.ptr());
  require_sequence(list, length, depth);
  if (length == 0) {
    return note(inferred_type(Kind::Float));
  }
  if (already_checked(list, depth)) {
    return;
  }
  const int64_t step = strides_[depth];
  const bool holds_numbers = depth + 1 == shape_.size();
  for (int64_t i = 0; i < length;) {
    PyObject* const* items = PySequence_Fast_ITEMS(list.ptr()) + i;
    int64_t done = 0;
    if (holds_numbers) {
      const int64_t most = std::min(length - i, kSignalInterval);
      done = pass_ == Pass::Infer
                 ? count_run(items, most, noted_kinds_)
                 : scalars_.store_run(items, most, noted_kinds_, out + i * step, step);
    }
    if (done == 0) {
      done = enqueue_alike(items, length - i, depth + 1, out + i * step, step);
    }
    if (done == 0) {
      index_[depth] = i;
      visit(hold(*items), depth + 1, out + i * step);
    }
    i += std::max<int64_t>(done, 1);
    tick(done == 0 ? kItemWork : done);
    if (PySequence_Fast_GET_SIZE(list.ptr()) != length) {
      fail(PyExc_RuntimeError, "the list at ", where(depth),
           " changed size while it was being converted");
    }
  }
}

void Walker::visit_range(py::handle range, size_t depth, std::byte* out) {
  const auto length = static_cast<int64_t>(py::len(range));
  const auto small = [&](int64_t at, int64_t& value) {
    int overflow = 0;
    value =
        PyLong_AsLongLongAndOverflow(checked(PySequence_GetItem(range.ptr(), at)).ptr(), &overflow);
    return overflow == 0 && value > -kMaxBytes && value < kMaxBytes;
  };
  int64_t first = 0;
  int64_t last = 0;
  if (length < 2 || depth + 1 != shape_.size() || !small(0, first) || !small(length - 1, last)) {
    return visit_iterable(range, depth, out);
  }
  require_sequence(range, length, depth);
  note(ScalarType::Long);
  if (pass_ == Pass::Infer) {
    return;
  }
  if (is_integer(type_) &&
      !(range_for(type_, fit_).holds(first) && range_for(type_, fit_).holds(last))) {
    return visit_iterable(range, depth, out);  // Finds the value at fault.
  }
  const int64_t step = (last - first) / (length - 1);
  std::array<int64_t, 1024> values;
  for (int64_t done = 0; done < length && pass_ == Pass::Write; done += std::ssize(values)) {
    const int64_t count = std::min(length - done, std::ssize(values));
    for (int64_t i = 0; i < count; ++i) {
      values[i] = first + (done + i) * step;
    }
    const int64_t stride = sizeof(int64_t);
    copy::copy(count, target(depth, out + done * strides_[depth]),
               {reinterpret_cast<std::byte*>(values.data()), stride, {ScalarType::Long}},
               copy::Rounding::ThroughDouble, nullptr);
    tick(count);
  }
}

void Walker::visit_iterable(py::handle iterable, size_t depth, std::byte* out) {
  flush();
  if (PySequence_Check(iterable.ptr()) != 0) {
    require_sequence(iterable, static_cast<int64_t>(py::len(iterable)), depth);
  }
  const int64_t length = shape_[depth];
  if (length == 0) {
    note(inferred_type(Kind::Float));
  }
  if (already_checked(iterable, depth)) {
    return;
  }
  const py::object iterator = checked(PyObject_GetIter(iterable.ptr()));
  met_lazy_sequence_ |= !PyList_Check(iterable.ptr()) && !PyTuple_Check(iterable.ptr()) &&
                        PyType_HasFeature(Py_TYPE(iterable.ptr()), Py_TPFLAGS_IMMUTABLETYPE) == 0;
  for (int64_t i = 0;; ++i) {
    const auto item = py::reinterpret_steal<py::object>(PyIter_Next(iterator.ptr()));
    if (PyErr_Occurred() != nullptr) {
      throw py::error_already_set();
    }
    if (!item && i == length) {
      return;
    }
    if (!item || i == length) {
      mismatch(depth, PyExc_ValueError,
               c10::str("a ", type_name(iterable), " that yields ", item ? "more than " : "", i,
                        " items"));
    }
    index_[depth] = i;
    visit(item, depth + 1, out + i * strides_[depth]);
    flush();  // The next item may be the same buffer, refilled.
    tick(kItemWork);
  }
}

void Walker::visit_number(py::handle number, Kind kind, size_t depth, std::byte* out) {
  require_scalar(number, depth);
  note(inferred_type(kind));
  noted_kinds_ |= kind_bit(kind);
  PyObject* item = number.ptr();
  if (pass_ == Pass::Infer || scalars_.store_run(&item, 1, kAllKinds, out, 0) == 1) {
    return;
  }
  if (inferring_ && PyLong_CheckExact(item) && is_integer(type_)) {
    pass_ = Pass::Infer;  // Too large for int64, but a later float would make that no error.
    return;
  }
  flush();
  scalars_.store(number, out, [&](IntArrayRef) { return where(depth); });
}

/// Neither an array nor a sequence: usable only with a dtype, as a number or as a row.
void Walker::visit_unknown(py::handle object, size_t depth, std::byte* out) {
  const bool from_numpy = classify(object).kind == Kind::NumPyScalar;
  if (from_numpy && !(dtype_given_ && (style_ == Style::Construct || is_long_double(object)))) {
    fail(PyExc_TypeError, "torch has no dtype for the ", type_name(object), " at ", where(depth),
         "; convert it with .astype() first");
  }
  if (!dtype_given_) {
    fail(style_ == Style::Collate ? PyExc_TypeError : PyExc_RuntimeError,
         "Could not infer dtype of ", type_name(object), " at ", where(depth),
         ": expected a number, an array or a sequence");
  }
  if (style_ == Style::Construct && depth < shape_.size() &&
      (Py_TYPE(object.ptr())->tp_iter != nullptr || PySequence_Check(object.ptr()) != 0)) {
    return visit_iterable(object, depth, out);
  }
  if (style_ == Style::Fill && PyNumber_Check(object.ptr()) == 0) {
    fail(PyExc_TypeError, "expected a number, an array or a sequence at ", where(depth),
         ", but found ", type_name(object));
  }
  require_scalar(object, depth);
  if (pass_ != Pass::Infer) {
    flush();
    scalars_.store(object, out, [&](IntArrayRef) { return where(depth); });
  }
}

}  // namespace tde
