#include "sources/columnar.h"

#include "sources/arrow.h"
#include "sources/arrow_fields.h"
#include "sources/decimals.h"
#include "sources/libraries.h"
#include "sources/matrix.h"

namespace tde {
namespace {

/// Reads an object through whichever Arrow protocol it offers, with decimals as doubles. A column
/// whose extension type may mean more than its numbers is left for the object's own __array__.
std::optional<ArrowImport> import_column(py::handle object, const Traits& traits,
                                         TypeFilter is_wanted) {
  if (traits.library->arrow_storage != nullptr) {
    const py::object storage = traits.library->arrow_storage(object);
    return storage ? import_column(storage, classify(storage), is_wanted) : std::nullopt;
  }
  const auto is_read = [&](const Column& type) {
    return !(type.has_unknown_extension() && type.leaf().has_numbers() &&
             offers(object, traits, Offer::ArrayMethod)) &&
           is_wanted(type);
  };
  for (const Offer offer : {Offer::ArrowArray, Offer::ArrowStream}) {
    if (traits.library->skips(offer) || !offers(object, traits, offer)) {
      continue;
    }
    Refusal refusal;
    std::optional<ArrowImport> read =
        import_arrow(object, traits, offer, arrow::Types::All, refusal, is_read);
    if (read && read->column.leaf().form == Column::Form::Decimals) {
      read->held->converted = convert_decimals(read->column.leaf());
    }
    if (!refusal.any()) {
      return read;
    }
  }
  return std::nullopt;
}

Columnar read_arrow_columnar(py::handle object, const Traits& traits) {
  std::optional<ArrowImport> read = import_column(object, traits, [](const Column& type) {
    const Column& values = type.leaf();
    if (values.form == Column::Form::Opaque ||
        (values.form == Column::Form::Struct && &values != &type)) {
      fail(PyExc_TypeError, "torch has no dtype for ", &values == &type ? "" : "nested values of ",
           arrow_type_text(values), "; drop the column, or give its key a function");
    }
    return true;
  });
  if (!read) {
    return {};
  }
  if (read->column.form == Column::Form::Struct) {
    return {.members = split_arrow_struct(std::move(*read))};
  }
  return {.column = StoredColumn{{std::move(read->column), Owner(std::move(read->held))}}};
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
  static Imported stored_class("torch_dlpack_ext._adapters.columns", "Stored");
  static Imported items_class("torch_dlpack_ext._adapters.columns", "Items");
  Imported* take_apart = traits.library->take_apart;
  if (take_apart == nullptr) {
    return read_unknown_producer(object, traits);
  }
  const py::object parts = take_apart->get()(object);
  if (PyList_CheckExact(parts.ptr())) {
    return {.members = parts};
  }
  if (py::type::handle_of(parts).is(stored_class.get())) {
    return {.column = column_of_stored(parts)};
  }
  if (py::type::handle_of(parts).is(items_class.get())) {
    return {.rows = parts.attr("rows")};
  }
  const Traits inner = classify(parts);
  return inner.kind == Kind::NdArray ? Columnar{.array = parts} : read_arrow_columnar(parts, inner);
}

std::optional<OwnedColumn> read_list_column(py::handle object, const Traits& traits) {
  if (traits.kind != Kind::Other || traits.is_table) {
    return std::nullopt;
  }
  std::optional<ArrowImport> read = import_column(object, traits, [](const Column& type) {
    const Column& values = type.leaf();
    if (type.has_lists() && !values.has_numbers() && values.form != Column::Form::Decimals) {
      fail(PyExc_TypeError, "expected rows that are lists of numbers, but found lists of ",
           arrow_type_text(values));
    }
    return type.has_lists();
  });
  if (!read) {
    return std::nullopt;
  }
  return OwnedColumn{std::move(read->column), Owner(std::move(read->held))};
}

}  // namespace tde
