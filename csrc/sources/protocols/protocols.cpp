#include "sources/protocols/protocols.h"

#include "sources/arrow/fields.h"
#include "sources/arrow/import.h"
#include "sources/libraries.h"
#include "sources/protocols/array_interface.h"
#include "sources/protocols/array_method.h"
#include "sources/protocols/buffer.h"
#include "sources/protocols/dlpack.h"
#include "sources/protocols/numpy.h"
#include "sources/tables/columnar.h"
#include "sources/tables/matrix.h"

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

/// Whether `items`, from an object array, say no more than `view` does: there are none, or they
/// are the dicts that stand for structs, or the first is a row of just the view's shape.
bool adds_nothing(py::handle items, const ArrayView& view) {
  if (!PyList_Check(items.ptr())) {
    return false;
  }
  if (PyList_GET_SIZE(items.ptr()) == 0 || PyDict_Check(PyList_GET_ITEM(items.ptr(), 0))) {
    return true;
  }
  const py::object first = hold(PyList_GET_ITEM(items.ptr(), 0));
  ArrayView row;
  return classify(first).kind == Kind::NdArray && view_ndarray(first, row) &&
         IntArrayRef(view.shape).slice(1) == IntArrayRef(row.shape);
}

/// An extension type may mean more than its storage, such as a shape, and only the object's own
/// __array__ can say. But that may turn nulls into NaN, so the storage is checked first.
Reading read_extension(py::handle object, OwnedColumn read, Attempt& attempt) {
  std::optional<ArrayView> storage;
  if (can_be_matrix(read.column, attempt)) {
    storage = to_matrix(std::move(read), Protocol::Arrow);
  } else {
    require_rectangular(read.column);
  }
  Attempt by_method;
  by_method.copy = attempt.copy;
  Reading meant = read_array_method(object, by_method);
  if (meant.view || (meant.items && !(storage && adds_nothing(meant.items, *storage)))) {
    return meant;
  }
  return {std::move(storage)};
}

Reading read_arrow_matrix(py::handle object, const Traits& traits, Offer offer, Attempt& attempt) {
  bool is_extension = false;
  const auto is_split = [&](const Column& type) {
    return attempt.rules == Rules::Batch && type.tensor_metadata;
  };
  std::optional<ArrowImport> read =
      import_arrow(object, traits, offer, is_split, attempt, [&](const Column& type) {
        is_extension = may_mean_more(object, traits, type, attempt.rules);
        return is_extension || is_split(type) || can_be_matrix(type, attempt);
      });
  if (!read) {
    return {};
  }
  if (read->is_split()) {
    return {.items = rows_of_tensors(std::move(*read)), .yields = Yields::NoRows};
  }
  OwnedColumn column = std::move(*read).owned();
  if (!is_extension) {
    meet_request(column, attempt.request, locate_in_data);
  }
  Reading reading;
  if (is_extension) {
    reading = read_extension(object, std::move(column), attempt);
  } else if (attempt.keeps_lists && column.column.has_lists()) {
    reading.column = std::make_unique<OwnedColumn>(std::move(column));
  } else if (attempt.rules != Rules::Batch) {
    reading.view = to_matrix(std::move(column), Protocol::Arrow);
  } else if (column.column.form == Column::Form::Nulls && column.column.rows() > 0) {
    // Its type is only a guess of its producer's, and so has no more say than a list of None has.
    reading = {.items = nones(column.column.rows()), .yields = Yields::NoRows};
  } else {
    reading = to_matrix_with_nulls(std::move(column), Protocol::Arrow,
                                   traits.is_sequence ? object : py::handle());
  }
  if (reading.view) {
    reading.view->read_only = true;  // The Arrow interface says so of all data.
    reading.view->frozen = true;
  }
  return reading;
}

}  // namespace

Reading try_protocols(py::handle object, const Traits& traits, Attempt& attempt) {
  const Library& library = *traits.library;
  Reading reading{library.skips(Offer::DLPack) ? std::nullopt
                                               : read_dlpack(object, traits, attempt)};
  const auto searching = [&] { return reading.is_empty() && !attempt.is_final(); };
  const auto is_next = [&](Offer offer) {
    return searching() && !library.skips(offer) && offers(object, traits, offer);
  };
  // An interface is a property, which its reader evaluates just once.
  const auto try_interface = [&](Offer offer) {
    if (searching() && !library.skips(offer) && (traits.dynamic || traits.type_offers(offer))) {
      reading.view = read_array_interface(object, offer, attempt);
    }
  };
  try_interface(Offer::CudaArrayInterface);
  if (searching() && PyObject_CheckBuffer(object.ptr()) != 0) {
    Refusal by_type;  // An unknown format is not final: the next protocol may name the type.
    const bool has_next = traits.type_offers(Offer::ArrayMethod);
    reading.view = read_buffer(object, has_next ? by_type : attempt);
  }
  try_interface(Offer::ArrayInterface);
  for (const Offer offer : {Offer::ArrowArray, Offer::ArrowStream}) {
    if (is_next(offer)) {
      reading = read_arrow_matrix(object, traits, offer, attempt);
    }
  }
  if (is_next(Offer::ArrayMethod)) {
    reading = read_array_method(object, attempt);
  }
  return reading;
}

Reading read_array(py::handle object, const Traits& traits, Attempt& attempt) {
  const Library& library = *traits.library;
  const bool is_taken_apart = attempt.rules == Rules::Batch && traits.kind == Kind::NdArray &&
                              (library.has_mask || holds_times_or_records(object));
  Reading reading = is_taken_apart                       ? read_as_columns(object, traits, attempt)
                    : traits.kind == Kind::NdArray       ? read_ndarray(object, attempt)
                    : PyCapsule_CheckExact(object.ptr()) ? Reading{read_capsule(object)}
                    : library.read != nullptr            ? library.read(object, traits, attempt)
                                                         : try_protocols(object, traits, attempt);
  protect_if_immutable(reading.view, traits);
  if (reading.yields == Yields::Unknown) {
    // torch can read a table only if it has no rows, and then takes it for an empty sequence.
    const bool has_rows = !reading.view || (reading.view->ndim() > 0 && reading.view->shape[0] > 0);
    reading.yields = traits.is_table && has_rows ? Yields::NoRows : library.yields;
  }
  return reading;
}

std::optional<ArrayView> read_by_dlpack(py::handle object, const Traits& traits, Attempt& attempt) {
  if (traits.library->has_wrong_dlpack) {
    return read_array(object, traits, attempt).view;
  }
  std::optional<ArrayView> view = PyCapsule_CheckExact(object.ptr())
                                      ? read_capsule(object)
                                      : read_dlpack(object, traits, attempt);
  protect_if_immutable(view, traits);
  return view;
}

}  // namespace tde
