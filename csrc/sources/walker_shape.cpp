// Walker: finding the shape, and saying how data departs from it.
#include "core/decision.h"
#include "core/torch_python.h"
#include "sources/numpy.h"
#include "sources/tensor.h"
#include "sources/walker.h"

namespace tde {
namespace {

/// Whether lists lead more than `levels` deep from `object`, as they do around any cycle.
bool runs_deeper(PyObject* object, int64_t levels,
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
    if (runs_deeper(PySequence_Fast_GET_ITEM(object, i), levels - 1, cleared)) {
      return true;
    }
  }
  cleared[object] = levels;
  return false;
}

[[noreturn]] void too_deep(const std::string& where) {
  fail(PyExc_ValueError, "too many dimensions: expected at most ", kMaxDims,
       " levels of nesting, but ", where, " is deeper, or has a cycle");
}

/// torch reads an ndarray inside a list row by row, and so sees nothing past an empty dimension.
void cut_after_empty(Dims& shape) {
  auto* empty = std::find(shape.begin(), shape.end(), 0);
  shape.erase(empty == shape.end() ? empty : empty + 1, shape.end());
}

}  // namespace

py::object Walker::first_item(py::handle sequence) {
  const bool is_builtin = PyList_CheckExact(sequence.ptr()) || PyTuple_CheckExact(sequence.ptr());
  const Py_ssize_t length =
      is_builtin ? PySequence_Fast_GET_SIZE(sequence.ptr()) : PySequence_Size(sequence.ptr());
  if (length < 0) {
    throw py::error_already_set();
  }
  shape_.push_back(length);
  if (length == 0 || is_builtin) {
    return length == 0 ? py::object() : hold(PySequence_Fast_GET_ITEM(sequence.ptr(), 0));
  }
  if (PyObject* item = PySequence_GetItem(sequence.ptr(), 0)) {
    return checked(item);
  }
  py::error_already_set error;
  if (!is_recoverable(error)) {
    throw py::error_already_set(error);
  }
  raise_message(PyExc_ValueError,
                c10::str("could not determine the shape of the ", type_name(sequence), " at ",
                         where(shape_.size() - 1), ": it has no item 0"),
                &error);
}

std::optional<c10::Device> Walker::end_with_array(IntArrayRef shape, ScalarType type,
                                                  c10::Device device) {
  shape_.append(shape.begin(), shape.end());
  if (std::ssize(shape_) > kMaxDims) {
    too_deep(where(0));
  }
  note(type);
  return device;
}

std::optional<c10::Device> Walker::discover() {
  py::object item = hold(root_);
  // An object array of no dimensions adds no level, and can still hold itself.
  for (int64_t steps = 0; item; ++steps) {
    if (std::ssize(shape_) > kMaxDims || steps > 3 * kMaxDims) {
      too_deep(where(0));
    }
    const Traits traits = classify(item);
    ArrayView view;
    switch (traits.kind) {
      case Kind::ListOrTuple:
      case Kind::Range:
        item = first_item(item);
        continue;
      case Kind::Bytes:
        if (dtype_given_) {
          item = first_item(item);
          continue;
        }
        refuse_string(item, shape_.size(), PyExc_TypeError);
      case Kind::String:
        // torch takes a string in a list for a sequence of strings, and runs out of dimensions.
        refuse_string(item, shape_.size(),
                      shape_.empty() || classify(root_).kind == Kind::NdArray ? PyExc_TypeError
                                                                              : PyExc_ValueError);
      case Kind::Bool:
      case Kind::Int:
      case Kind::Float:
      case Kind::Complex:
        note(inferred_type(traits.kind));
        return std::nullopt;
      case Kind::NumPyScalar:
        if (dtype_given_ && traits.is_sequence) {  // A record, which is a row of its fields.
          item = first_item(item);
          continue;
        }
        note(traits.scalar_type == ScalarType::Undefined ? ScalarType::Bool : traits.scalar_type);
        return std::nullopt;
      case Kind::Symbolic:
        throw SymbolicValue();
      case Kind::Tensor: {
        const at::Tensor& tensor = unpack_tensor(item);
        const Dims shape = shape_of(tensor);
        const bool is_scalar = style_ == Style::Construct && tensor.sym_numel() == 1;
        return end_with_array(is_scalar ? IntArrayRef() : shape, value_type(tensor),
                              tensor.device());
      }
      case Kind::NdArray:
        if (view_ndarray(item, view)) {
          if (style_ == Style::Construct) {
            cut_after_empty(view.shape);
          }
          return end_with_array(view.shape, view.element.type, c10::kCPU);
        }
        break;
      case Kind::Storage:
      case Kind::Other:
        break;
    }
    const Reading& reading = *recall(item, traits).reading;
    if (reading.view) {
      return end_with_array(reading.view->shape, reading.view->natural_type(),
                            device_of(*reading.view));
    }
    if (!reading.items) {
      note(ScalarType::Bool);  // A number of some other class, or an error for the walk to raise.
      return std::nullopt;
    }
    item = reading.items.is(item) ? first_item(item) : reading.items;
  }
  if (std::ssize(shape_) > kMaxDims) {
    too_deep(where(0));
  }
  note(inferred_type(Kind::Float));
  return std::nullopt;
}

std::string Walker::where(size_t depth, IntArrayRef inner) const {
  Dims index(index_);
  index.resize(depth);  // During discovery every index is 0.
  index.append(inner.begin(), inner.end());
  return locate_(index);
}

void Walker::mismatch(size_t depth, PyObject* error, const std::string& found) {
  const IntArrayRef rest = IntArrayRef(shape_).slice(depth);
  std::string expected = rest.empty() ? "a number" : "shape " + tuple_text(rest);
  if (!rest.empty() && style_ == Style::Construct) {
    expected = c10::str("sequence of length ", rest[0], " at dim ", depth,
                        rest.size() > 1 ? " (" + expected + ")" : "");
  }
  if (style_ != Style::Construct) {
    error = style_ == Style::Fill ? PyExc_ValueError : PyExc_RuntimeError;
  }
  fail(error, "expected ", expected, " at ", where(depth), ", but found ", found);
}

void Walker::refuse_runaway(py::handle object, size_t depth) {
  std::unordered_map<PyObject*, int64_t> cleared;
  if (runs_deeper(object.ptr(), kMaxDims - static_cast<int64_t>(depth), cleared)) {
    too_deep(where(depth));
  }
}

void Walker::refuse_string(py::handle object, size_t depth, PyObject* error) {
  fail(error, "expected numbers at ", where(depth), ", but found '", type_name(object), "'; ",
       PyBytes_Check(object.ptr()) ? "asarray() reads raw bytes"
                                   : "encode the strings as numbers first");
}

void Walker::require_sequence(py::handle object, int64_t length, size_t depth) {
  if (depth == shape_.size() || length != shape_[depth]) {
    refuse_runaway(object, depth);
    mismatch(depth, depth == shape_.size() ? PyExc_TypeError : PyExc_ValueError,
             c10::str("a ", type_name(object), " of length ", length));
  }
}

void Walker::require_scalar(py::handle object, size_t depth) {
  if (depth != shape_.size()) {
    mismatch(depth, PyExc_TypeError, c10::str("a single ", type_name(object)));
  }
}

/// Cuts `shape` to the dimensions that count, where torch overlooks the others.
void Walker::require_shape(Dims& shape, Kind kind, size_t depth) {
  const IntArrayRef rest = IntArrayRef(shape_).slice(depth);
  if (std::equal(shape.begin(), shape.end(), rest.begin(), rest.end(), std::equal_to<>())) {
    return;
  }
  const Dims given = shape;
  if (kind == Kind::Tensor && style_ != Style::Collate) {
    while (shape.size() > rest.size() && shape.back() == 1) {  // One element is a scalar.
      shape.pop_back();
    }
  } else if (kind == Kind::NdArray && style_ == Style::Construct) {
    cut_after_empty(shape);
  }
  if (!rest.equals(shape)) {
    const auto [ours, theirs] = std::ranges::mismatch(rest, shape);
    const bool wrong_length = ours != rest.end() && (theirs != shape.end());
    const bool too_many = kind == Kind::Tensor && shape.size() > rest.size();
    mismatch(depth, wrong_length || too_many ? PyExc_ValueError : PyExc_TypeError,
             "an array of shape " + tuple_text(given));
  }
}

}  // namespace tde
