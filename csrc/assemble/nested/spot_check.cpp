#include "assemble/nested/spot_check.h"

#include "copy/engine.h"
#include "sources/libraries.h"

namespace tde {
namespace {

using Complex = c10::complex<double>;

/// Drops the pending error of an object that will not answer, unless it is not recoverable.
void drop_error() {
  Refusal().declined();
}

/// -1 if it is no sequence, or has no length.
int64_t length_of(py::handle object) {
  if (PySequence_Check(object.ptr()) == 0) {
    return -1;
  }
  const Py_ssize_t length = PySequence_Size(object.ptr());
  if (length < 0) {
    drop_error();
  }
  return length;
}

/// The first or the last value of a view that is not empty.
Complex end_value(const ArrayView& view, bool last) {
  Block block = view;
  if (view.column) {
    const Parts parts(*view.column);
    const int64_t chunk = last ? parts.chunks() - 1 : 0;
    block = parts.block(chunk, last ? parts.columns() - 1 : 0, 0, parts.rows(chunk));
  }
  Input input{block.data, {}, block.element};
  for (int64_t d = 0; last && d < block.ndim(); ++d) {
    const int64_t distance = (block.shape[d] - 1) * block.strides[d];
    if (block.element.encoding == Encoding::Bits) {
      input.element.detail += distance;
    } else {
      input.data += distance;
    }
  }
  return copy::read_element<c10::complex<double>>(input);
}

/// No value, with the error set, if it refuses.
std::optional<Complex> ask_number(py::handle object, bool is_complex) {
  const Py_complex value = is_complex || PyComplex_Check(object.ptr())
                               ? PyComplex_AsCComplex(object.ptr())
                               : Py_complex{PyFloat_AsDouble(object.ptr()), 0};
  return PyErr_Occurred() != nullptr ? std::nullopt
                                     : std::optional(Complex(value.real, value.imag));
}

bool is_same_number(Complex a, Complex b) {
  const auto same = [](double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); };
  return same(a.real(), b.real()) && same(a.imag(), b.imag());
}

bool leaf_contradicts(py::handle leaf, const ArrayView& view, bool last) {
  const Traits traits = classify(leaf);
  if (traits.kind == Kind::String || traits.kind == Kind::Bytes) {
    return false;
  }
  if (length_of(leaf) >= 0) {
    return true;
  }
  if (PyNumber_Check(leaf.ptr()) == 0) {
    return false;
  }
  // Integers that stand for floats are bit patterns, even where a zero makes them equal.
  const bool is_whole = traits.kind == Kind::NumPyScalar
                            ? c10::isIntegralType(traits.scalar_type, /*includeBool=*/true)
                            : traits.kind != Kind::Float && traits.kind != Kind::Complex &&
                                  (traits.offers != 0 || PyIndex_Check(leaf.ptr()) != 0);
  if (!is_whole && c10::isIntegralType(view.element.type, /*includeBool=*/true)) {
    return true;
  }
  const std::optional<Complex> number = ask_number(leaf, c10::isComplexType(view.element.type));
  if (!number) {
    drop_error();  // Reading the items will raise it again, and say where.
  }
  return !number || !is_same_number(*number, end_value(view, last));
}

bool end_contradicts(py::handle object, const ArrayView& view, bool last) {
  py::object item = hold(object);
  for (const int64_t extent : view.shape) {
    const int64_t length = length_of(item);
    if (length < 0) {
      return PySequence_Check(item.ptr()) == 0 && PyNumber_Check(item.ptr()) != 0;
    }
    if (length != extent || length == 0) {
      return length != extent;
    }
    item = item_at(item, classify(item), last ? length - 1 : 0);
    if (!item) {
      return false;
    }
  }
  return leaf_contradicts(item, view, last);
}

}  // namespace

py::object item_at(py::handle object, const Traits& traits, int64_t index) {
  const char* indexer = traits.library->by_position;
  PyObject* item = PySequence_GetItem(
      (indexer != nullptr ? py::getattr(object, indexer, object) : hold(object)).ptr(), index);
  if (item == nullptr) {
    drop_error();
  }
  return py::reinterpret_steal<py::object>(item);
}

py::object first_leaf(py::handle object, const Traits& traits, int64_t& levels) {
  py::object item = hold(object);
  for (; item && levels > 0 && PySequence_Check(item.ptr()) != 0; --levels) {
    const bool is_root = item.is(object);
    const Traits own = is_root ? traits : classify(item);
    if (!is_root && (own.kind == Kind::NdArray || own.kind == Kind::NumPyScalar)) {
      break;
    }
    const int64_t length = length_of(item);
    if (length == 0) {
      break;
    }
    item = length > 0 ? item_at(item, own, 0) : py::object();
  }
  return item;
}

bool items_contradict(py::handle object, const ArrayView& view) {
  return end_contradicts(object, view, /*last=*/false) ||
         end_contradicts(object, view, /*last=*/true);
}

py::object number_if_different(py::handle object, const ArrayView& view) {
  if (PyNumber_Check(object.ptr()) == 0) {
    return {};
  }
  const bool is_complex = c10::isComplexType(view.element.type);
  const std::optional<Complex> number = ask_number(object, is_complex);
  if (!number) {
    throw py::error_already_set();
  }
  if (is_same_number(*number, end_value(view, /*last=*/false))) {
    return {};
  }
  return steal_or_throw(is_complex ? PyComplex_FromDoubles(number->real(), number->imag())
                                   : PyFloat_FromDouble(number->real()));
}

bool items_share_mask(py::handle object, py::handle masked) {
  static Imported unravel("numpy", "unravel_index");
  static Imported is_masked("numpy.ma", "is_masked");
  py::object item = hold(object);
  for (const py::handle index :
       unravel.get()(masked.attr("mask").attr("argmax")(), masked.attr("shape"))) {
    item = item_at(item, classify(item), index.cast<int64_t>());
    if (!item) {
      return true;  // Then the array is all that there is.
    }
  }
  return py::bool_(is_masked.get()(item));
}

}  // namespace tde
