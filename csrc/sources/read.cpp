#include "sources/read.h"

#include "sources/array_interface.h"
#include "sources/array_method.h"
#include "sources/arrow.h"
#include "sources/buffer.h"
#include "sources/dlpack.h"
#include "sources/numpy.h"

namespace tde {
namespace {

Reading try_protocols(py::handle object, const Traits& traits, Refusal& refusal) {
  // pyarrow declines DLPack for every list, and its exception costs more than the conversion.
  Reading reading{
      traits.library == Library::PyArrowList ? std::nullopt : read_dlpack(object, traits, refusal),
      {}};
  const auto searching = [&] { return !reading.view && !refusal.is_final(); };
  const auto try_interface = [&](Offer offer) {
    if (searching() && (traits.dynamic || traits.type_offers(offer))) {
      reading.view = read_array_interface(object, offer, refusal);
    }
  };
  try_interface(Offer::CudaArrayInterface);
  if (searching() && PyObject_CheckBuffer(object.ptr()) != 0) {
    Refusal by_type;  // An unknown format is not final: the next protocol may name the type.
    const bool has_next = traits.type_offers(Offer::ArrayMethod);
    reading.view = read_buffer(object, has_next ? by_type : refusal);
  }
  try_interface(Offer::ArrayInterface);
  // xarray's Arrow stream is a table of its coordinates and values, not the array.
  if (searching() && traits.library != Library::Xarray) {
    if (offers(object, traits, Offer::ArrowArray)) {
      reading.view = read_arrow(object, Offer::ArrowArray, refusal);
    } else if (offers(object, traits, Offer::ArrowStream)) {
      reading.view = read_arrow(object, Offer::ArrowStream, refusal);
    }
  }
  if (searching() && offers(object, traits, Offer::ArrayMethod)) {
    reading = read_array_method(object, refusal);
  }
  return reading;
}

Reading read_array(py::handle object, const Traits& traits, Refusal& refusal) {
  if (traits.kind == Kind::NdArray) {
    return read_ndarray(object, refusal);
  }
  if (traits.library == Library::Pandas && traits.type_offers(Offer::ArrayMethod)) {
    return read_pandas(object, refusal);
  }
  if (traits.library == Library::ScipySparse) {
    fail(PyExc_TypeError, "expected a dense array, but found the sparse ", type_name(object),
         "; call .toarray() first");
  }
  if (PyCapsule_CheckExact(object.ptr())) {
    return {read_capsule(object), {}};
  }
  return try_protocols(object, traits, refusal);
}

/// Follows item 0 down, as torch does, for at most `levels` levels. Stops early at an ndarray or
/// an empty sequence, and gives null where torch would fail. `levels` is left at those not taken.
py::object first_leaf(py::handle object, const Traits& traits, int64_t& levels) {
  static PyObject* const by_position = intern("iloc");
  py::object item = hold(object);
  for (; levels > 0 && PySequence_Check(item.ptr()) != 0; --levels) {
    const bool is_root = item.is(object);
    if (!is_root && classify(item).kind == Kind::NdArray) {
      break;
    }
    const Py_ssize_t length = PySequence_Size(item.ptr());
    if (length == 0) {
      break;
    }
    PyObject* next = nullptr;
    if (length > 0) {
      const bool is_labelled = is_root && traits.library == Library::Pandas;
      const py::object indexer = is_labelled ? optional_attribute(item, by_position) : py::object();
      next = PySequence_GetItem((indexer ? indexer : item).ptr(), 0);
    }
    if (next == nullptr) {
      Refusal().declined();
      return {};
    }
    item = checked(next);
  }
  return item;
}

/// torch infers a dtype from the items that a sequence yields, so one item is fetched to see what
/// they are. The values are still read in bulk.
void note_sequence_type(py::handle object, const Traits& traits, ArrayView& view) {
  const bool is_frame = traits.library == Library::Pandas && view.ndim() > 1;
  if (view.ndim() == 0 || (is_frame && view.shape[0] > 0)) {
    return;
  }
  if (traits.library == Library::Pandas && !view.is_detached && !view.empty()) {
    view.sequence_type = view.element.type;  // A Series over an ndarray yields NumPy scalars.
    return;
  }
  int64_t levels = view.ndim();
  const py::object leaf = first_leaf(object, traits, levels);
  if (!leaf) {
    return;
  }
  const Kind kind = classify(leaf).kind;
  const ScalarType own = view.element.type;
  const int64_t depth = view.ndim() - levels;
  if (kind == Kind::NdArray || kind == Kind::NumPyScalar) {
    view.sequence_type = own;
  } else if (levels > 0 && view.shape[depth] == 0) {
    view.shape.resize(depth + 1);
    view.element = {inferred_type(Kind::Float)};
    view.strides = row_major_strides(view.shape, size_of(view.element.type));
    view.parts.clear();
    view.sequence_type = view.element.type;
  } else if (kind >= Kind::Bool && kind <= Kind::Complex) {
    const bool agrees = (kind == Kind::Int && is_integer(own)) ||
                        (kind == Kind::Float && c10::isFloatingType(own)) ||
                        (kind == Kind::Complex && c10::isComplexType(own));
    view.sequence_type = agrees ? inferred_type(kind) : own;
  }
}

/// Whether a sequence whose array protocols failed can still be read item by item, as long doubles
/// and decimals can, and records if there is a dtype for their fields.
bool yields_numbers(py::handle object, const Traits& traits, bool takes_records) {
  if (traits.library == Library::Pandas) {
    return false;
  }
  if (!py::getattr(py::getattr(object, "dtype", py::none()), "names", py::none()).is_none()) {
    return takes_records;
  }
  // A table's items are its columns, so only a flat Arrow array may be read this way.
  const bool is_arrow =
      traits.type_offers(Offer::ArrowArray) || traits.type_offers(Offer::ArrowStream);
  int64_t levels = is_arrow ? 1 : kMaxDims;
  py::object leaf = first_leaf(object, traits, levels);
  while (leaf && levels > 0 && !leaf.is(object) && classify(leaf).kind == Kind::NdArray) {
    const py::object array = std::move(leaf);
    leaf = first_leaf(array, classify(array), levels);
    leaf = leaf.is(array) ? py::object() : leaf;
  }
  if (!leaf || PySequence_Check(leaf.ptr()) != 0 || PyNumber_Check(leaf.ptr()) == 0) {
    return false;
  }
  return classify(leaf).kind != Kind::NumPyScalar || is_long_double(leaf);
}

}  // namespace

Reading read(py::handle object, const Traits& traits, Manner manner) {
  Refusal refusal;
  Reading reading = read_array(object, traits, refusal);
  if (reading.view) {
    reading.view->read_only |=
        traits.library == Library::PyArrow;  // Its buffers may claim otherwise.
    const bool torch_takes_it_whole = traits.type_offers(Offer::DLPack) ||
                                      reading.view->protocol == Protocol::DLPack ||
                                      reading.view->protocol == Protocol::CudaArrayInterface;
    if (manner != Manner::Natural && traits.is_sequence && !torch_takes_it_whole &&
        traits.library != Library::Xarray) {
      note_sequence_type(object, traits, *reading.view);
    }
  } else if (!reading.items) {
    if (refusal.any() && !(traits.is_sequence &&
                           yields_numbers(object, traits, manner == Manner::LikeTorchGivenDtype))) {
      refusal.raise();
    }
    reading.items = traits.is_sequence ? hold(object) : py::object();
  }
  return reading;
}

}  // namespace tde
