#include "sources/columnar.h"

#include "runtime/upcalls.h"
#include "sources/arrow.h"
#include "sources/arrow_fields.h"
#include "sources/libraries.h"
#include "sources/matrix.h"

namespace tde {
namespace {

/// Reads an object through whichever Arrow protocol it offers. A column whose extension type may
/// mean more than its numbers is left for the object's own __array__.
Columnar read_arrow_columnar(py::handle object, const Traits& traits) {
  const auto is_wanted = [&](const Column& type) {
    const Column& values = type.leaf();
    if (type.has_unknown_extension() && values.has_numbers() &&
        offers(object, traits, Offer::ArrayMethod)) {
      return false;
    }
    if (values.form == Column::Form::Opaque ||
        (values.form == Column::Form::Struct && &values != &type)) {
      fail(PyExc_TypeError, "torch has no dtype for ", &values == &type ? "" : "nested values of ",
           arrow_type_text(values), "; drop the column, or give its key a function");
    }
    return true;
  };
  for (const Offer offer : {Offer::ArrowArray, Offer::ArrowStream}) {
    if (traits.library->skips(offer) || !offers(object, traits, offer)) {
      continue;
    }
    Refusal refusal;
    std::optional<ArrowImport> read =
        import_arrow(object, traits, offer, [](const Column&) { return true; }, refusal, is_wanted);
    if (read && read->column.form == Column::Form::Struct) {
      return {.members = split_arrow_struct(std::move(*read))};
    }
    if (read) {
      return {.column = StoredColumn{std::move(*read).owned()}};
    }
    if (!refusal.any()) {
      break;
    }
  }
  return {};
}

/// As in the constructors, a device's protocols come before Arrow, and a sequence whose export is
/// broken is left to be read by its items.
Columnar read_unknown_producer(py::handle object, const Traits& traits) {
  const auto comes_first = [&](Offer offer) {
    return traits.type_offers(offer) && !traits.library->skips(offer);
  };
  if (!traits.is_table && (comes_first(Offer::DLPack) || comes_first(Offer::CudaArrayInterface))) {
    return {};
  }
  try {
    return read_arrow_columnar(object, traits);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_ValueError) || !traits.is_sequence || traits.agrees ||
        traits.is_table) {
      throw;
    }
    return {};
  }
}

}  // namespace

Columnar read_columnar(py::handle object, const Traits& traits) {
  Imported* take_apart = traits.library->take_apart;
  if (take_apart == nullptr) {
    return read_unknown_producer(object, traits);
  }
  const py::object parts = take_apart->get()(object);
  if (PyList_CheckExact(parts.ptr())) {
    return {.members = parts};
  }
  if (py::type::handle_of(parts).is(upcall::stored_class.get())) {
    return {.column = column_of_stored(parts)};
  }
  if (py::type::handle_of(parts).is(upcall::items_class.get())) {
    return {.rows = parts.attr("rows")};
  }
  const Traits inner = classify(parts);
  if (inner.kind == Kind::NdArray) {
    return {.array = parts};
  }
  return parts.is_none() ? Columnar() : read_arrow_columnar(parts, inner);
}

}  // namespace tde
