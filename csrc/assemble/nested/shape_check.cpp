#include "assemble/nested/shape_check.h"

#include <unordered_map>

namespace tde {
namespace {

/// `cleared` holds the lists already found to end within some number of levels.
bool leads_deeper(PyObject* object, int64_t levels,
                  std::unordered_map<PyObject*, int64_t>& cleared) {
  if (!PyList_Check(object) && !PyTuple_Check(object)) {
    return false;
  }
  if (const auto seen = cleared.find(object); seen != cleared.end() && seen->second <= levels) {
    return false;
  }
  if (levels == 0) {
    return true;
  }
  for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(object); ++i) {
    if (leads_deeper(PySequence_Fast_GET_ITEM(object, i), levels - 1, cleared)) {
      return true;
    }
  }
  if (Py_REFCNT(object) > 1) {  // Otherwise it cannot be met again.
    cleared[object] = levels;
  }
  return false;
}

}  // namespace

bool runs_deeper(py::handle object, int64_t levels) {
  std::unordered_map<PyObject*, int64_t> cleared;
  return leads_deeper(object.ptr(), levels, cleared);
}

Dims shape_as_item(IntArrayRef shape, Kind kind, Rules rules) {
  if (rules == Rules::Items && kind == Kind::Tensor &&
      std::ranges::all_of(shape, [](int64_t extent) { return extent == 1; })) {
    return {};
  }
  if (rules == Rules::Items && kind == Kind::NdArray && is_empty(shape)) {
    return {shape.begin(), std::ranges::find(shape, 0) + 1};
  }
  return Dims(shape);
}

void refuse_depth(const std::string& where) {
  fail(PyExc_ValueError, "too many dimensions: expected at most ", kMaxDims,
       " levels of nesting, but ", where, " is deeper, or has a cycle");
}

void refuse_string(py::handle object, const std::string& where, PyObject* error) {
  fail(error, error == PyExc_TypeError ? "invalid data type '" : "too many dimensions '",
       type_name(object), "': expected numbers at ", where, ", but found '", type_name(object),
       "'; ",
       PyBytes_Check(object.ptr())
           ? "asarray() reads raw bytes"
           : "encode the strings as numbers first, as as_tensors() does with categories=");
}

std::string ShapeCheck::where(size_t depth, IntArrayRef inner) const {
  Dims whole(index(depth));
  whole.append(inner.begin(), inner.end());
  return locate_(whole);
}

void ShapeCheck::mismatch(size_t depth, PyObject* error, const std::string& found,
                          bool is_array) const {
  const IntArrayRef rest = expected(depth);
  std::string wanted = rest.empty() ? "a number" : "shape " + tuple_text(rest);
  if (!rest.empty() && rules_ == Rules::Items) {
    wanted = c10::str("sequence of length ", rest[0], " at dim ", depth,
                      rest.size() > 1 ? " (" + wanted + ")" : "");
  }
  const bool is_ragged = error == PyExc_ValueError && !rest.empty();
  const bool is_within_sample = is_array && depth > 1 && index_[0] == 0;
  if (rules_ != Rules::Items) {
    error = is_exact(rules_) ? PyExc_ValueError : PyExc_RuntimeError;
  }
  fail(error, "expected ", wanted, " at ", where(depth), ", but found ", found,
       rules_ == Rules::Stack ? kUnequalSamples : "",
       !is_ragged         ? ""
       : is_within_sample ? advice_if_ragged_.within_sample
                          : advice_if_ragged_.among_samples);
}

void ShapeCheck::refuse_sequence(py::handle object, int64_t length, size_t depth) const {
  if (runs_deeper(object, kMaxDims - static_cast<int64_t>(depth))) {
    refuse_depth(where(depth));
  }
  mismatch(depth, depth == shape_.size() ? PyExc_TypeError : PyExc_ValueError,
           c10::str("a ", type_name(object), " of length ", length));
}

void ShapeCheck::refuse_count(py::handle object, int64_t count, bool has_more, size_t depth) const {
  mismatch(depth, PyExc_ValueError,
           c10::str("a ", type_name(object), " that yields ", has_more ? "more than " : "", count,
                    " items"));
}

void ShapeCheck::require_scalar(py::handle object, size_t depth) const {
  if (depth != shape_.size()) {
    mismatch(depth, PyExc_TypeError,
             c10::str("a single ", type_name(object), ", which is not a sequence"));
  }
}

void ShapeCheck::require_array(Dims& shape, Kind kind, size_t depth) const {
  const IntArrayRef rest = expected(depth);
  if (std::equal(shape.begin(), shape.end(), rest.begin(), rest.end(), std::equal_to<>())) {
    return;
  }
  const Dims given = shape;
  if (kind == Kind::Tensor && takes_tensor_as_number(rules_)) {
    while (shape.size() > rest.size() && shape.back() == 1) {  // One element is a scalar.
      shape.pop_back();
    }
  } else {
    shape = shape_as_item(given, kind, rules_);
  }
  if (!rest.equals(shape)) {
    const auto [ours, theirs] = std::ranges::mismatch(rest, shape);
    const bool wrong_length = ours != rest.end() && (theirs != shape.end());
    const bool too_many = kind == Kind::Tensor && shape.size() > rest.size();
    mismatch(depth, wrong_length || too_many ? PyExc_ValueError : PyExc_TypeError,
             "an array of shape " + tuple_text(given), /*is_array=*/true);
  }
}

}  // namespace tde
