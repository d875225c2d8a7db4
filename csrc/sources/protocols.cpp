#include "sources/protocols.h"

#include "sources/array_interface.h"
#include "sources/array_method.h"
#include "sources/arrow.h"
#include "sources/buffer.h"
#include "sources/dlpack.h"
#include "sources/libraries.h"
#include "sources/matrix.h"
#include "sources/numpy.h"

namespace tde {
namespace {

void protect_if_immutable(std::optional<ArrayView>& view, const Traits& traits) {
  if (view && traits.library->immutable) {
    view->read_only = true;
    // An ndarray speaks for itself: pandas writes to the arrays that it hands out as read-only.
    view->frozen =
        view->frozen || view->protocol == Protocol::DLPack || view->protocol == Protocol::Buffer;
  }
}

std::optional<ArrayView> read_arrow_matrix(py::handle object, Offer offer, Refusal& refusal) {
  std::optional<OwnedColumn> read = read_arrow(object, offer, refusal, can_be_matrix);
  std::optional<ArrayView> view =
      read ? to_matrix(std::move(*read), Protocol::Arrow, refusal) : std::nullopt;
  if (view) {
    view->read_only = true;  // The Arrow interface says so of all data.
    view->frozen = true;
  }
  return view;
}

}  // namespace

Reading try_protocols(py::handle object, const Traits& traits, Refusal& refusal) {
  const Library& library = *traits.library;
  Reading reading{library.skips(Offer::DLPack) ? std::nullopt
                                               : read_dlpack(object, traits, refusal)};
  const auto searching = [&] { return !reading.view && !refusal.is_final(); };
  const auto is_next = [&](Offer offer) {
    return searching() && !library.skips(offer) && offers(object, traits, offer);
  };
  // An interface is a property, which its reader evaluates just once.
  const auto try_interface = [&](Offer offer) {
    if (searching() && !library.skips(offer) && (traits.dynamic || traits.type_offers(offer))) {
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
  if (is_next(Offer::ArrowArray)) {
    reading.view = read_arrow_matrix(object, Offer::ArrowArray, refusal);
  } else if (is_next(Offer::ArrowStream)) {
    reading.view = read_arrow_matrix(object, Offer::ArrowStream, refusal);
  }
  if (is_next(Offer::ArrayMethod)) {
    reading = read_array_method(object, refusal);
  }
  return reading;
}

Reading read_array(py::handle object, const Traits& traits, Refusal& refusal) {
  const Library& library = *traits.library;
  Reading reading = traits.kind == Kind::NdArray         ? read_ndarray(object, refusal)
                    : PyCapsule_CheckExact(object.ptr()) ? Reading{read_capsule(object)}
                    : library.read != nullptr            ? library.read(object, traits, refusal)
                                                         : try_protocols(object, traits, refusal);
  protect_if_immutable(reading.view, traits);
  if (reading.yields == Yields::Unknown) {
    reading.yields = library.yields;
  }
  return reading;
}

std::optional<ArrayView> read_by_dlpack(py::handle object, const Traits& traits, Refusal& refusal) {
  std::optional<ArrayView> view = PyCapsule_CheckExact(object.ptr())
                                      ? read_capsule(object)
                                      : read_dlpack(object, traits, refusal);
  protect_if_immutable(view, traits);
  return view;
}

}  // namespace tde
