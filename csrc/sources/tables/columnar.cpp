#include "sources/tables/columnar.h"

#include <ranges>
#include "runtime/upcalls.h"
#include "sources/arrow/fields.h"
#include "sources/arrow/import.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"
#include "sources/tables/matrix.h"

namespace tde {
namespace {

/// Reads an object through whichever Arrow protocol it offers. A column whose extension type may
/// mean more than its numbers is left for the object's own __array__.
Columnar read_arrow_columnar(py::handle object, const Traits& traits) {
  const auto is_wanted = [&](const Column& type) {
    const Column& values = type.leaf();
    if (values.has_numbers() && may_mean_more(object, traits, type, Rules::Batch)) {
      return false;
    }
    if (values.form == Column::Form::Opaque) {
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
    if (read && read->column.tensor_metadata) {
      return {.rows = rows_of_tensors(std::move(*read))};
    }
    if (read && read->is_split()) {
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

/// `parts` is what an adapter has answered.
Columnar columnar_of(py::handle parts) {
  const py::handle form = py::type::handle_of(parts);
  if (PyList_CheckExact(parts.ptr())) {
    return {.members = hold(parts)};
  }
  if (form.is(upcall::times_class.get())) {
    Columnar read = columnar_of(py::object(parts.attr("column")));
    (read.column ? read.column->column.leaf().time_unit : read.time_unit) =
        parts.attr("unit").cast<std::string>();
    return read;
  }
  if (form.is(upcall::stored_class.get())) {
    return {.column = column_of_stored(parts)};
  }
  if (form.is(upcall::items_class.get())) {
    return {.rows = parts.attr("rows")};
  }
  const Traits inner = classify(parts);
  if (inner.kind == Kind::NdArray) {
    return {.array = hold(parts)};
  }
  return parts.is_none() ? Columnar() : read_arrow_columnar(parts, inner);
}

/// No value unless it is one column, and holds numbers.
std::optional<StoredColumn> numbers_of(Columnar read) {
  std::optional<StoredColumn> stored = read.array ? column_of_array(read) : std::move(read.column);
  if (!stored || !stored->column.leaf().has_numbers()) {
    return std::nullopt;
  }
  return stored;
}

Reading matrix_of_members(const py::list& members, Attempt& attempt) {
  Column table;
  table.form = Column::Form::Struct;
  auto owners = std::make_unique<std::vector<Owner>>();
  for (const py::handle member : members) {
    const py::object column = member[py::int_(1)];
    std::optional<StoredColumn> stored =
        numbers_of(read_columnar(column, classify(column), attempt.request));
    if (!stored || stored->column.has_lists()) {
      return {attempt.unsupported(
          c10::str("column ", std::string(py::repr(member[py::int_(0)])),
                   ", which is not one number for each row"),
          "drop it, or convert the table with as_tensors() for a result for each column")};
    }
    table.chunks = {{.length = stored->column.rows()}};
    table.children.push_back(std::move(stored->column));
    owners->push_back(std::move(stored->owner));
  }
  return to_matrix_with_nulls({std::move(table), Owner(std::move(owners))}, Protocol::ArrayMethod);
}

Reading reading_of(Columnar read, py::handle object, Attempt& attempt) {
  Reading reading;
  if (read.members) {
    reading = matrix_of_members(read.members, attempt);
  } else if (read.rows) {
    reading.items = read.rows;
  } else if (read.array) {
    reading = read_ndarray(read.array, attempt);
    reading.time_unit = read.time_unit;
  } else if (read.column && is_untyped(*read.column)) {
    reading.items = nones(read.column->column.rows());
  } else if (std::optional<StoredColumn> stored = numbers_of(std::move(read))) {
    const bool is_scalar = stored->is_scalar;
    reading = to_matrix_with_nulls(std::move(*stored), Protocol::ArrayMethod);
    if (is_scalar) {
      reading.drop_first_axis();
    }
  } else {
    attempt.unsupported(c10::str("the text or objects in this ", type_name(object)),
                        "encode them as numbers first, as categories= does");
  }
  if (reading.view) {
    reading.view->protocol = Protocol::Arrow;  // Reading it again would take Python's time.
    reading.view->provenance = Provenance::Uncertain;
  }
  reading.yields = Yields::NoRows;
  return reading;
}

}  // namespace

bool is_untyped(const StoredColumn& stored) {
  const Column& column = stored.column;
  if (stored.is_scalar || column.rows() == 0 || column.form != Column::Form::Objects) {
    return !stored.is_scalar && column.rows() > 0 && column.form == Column::Form::Nulls;
  }
  const Cursor rows = Cursor::over(column, 0);
  return std::ranges::all_of(std::views::iota(int64_t{0}, rows.count),
                             [&](int64_t row) { return rows.is_null(row); });
}

Columnar read_columnar(py::handle object, const Traits& traits, const ValueRequest& request) {
  const Library& library = *traits.library;
  Columnar read = library.take_apart == nullptr ? read_unknown_producer(object, traits)
                                                : columnar_of((*library.take_apart)(object));
  read.nan_is_missing = library.nan_is_missing;
  if (Block numbers; read.array && read.nan_is_missing && request.fills_nulls &&
                     block_of_ndarray(read.array, numbers) && has_nan(numbers)) {
    read = {.column = column_of_array(read)};
  }
  if (read.column) {
    Column& leaf = read.column->column.leaf();
    leaf.nan_is_missing = library.nan_is_missing && leaf.format.empty();
    meet_request(*read.column, request, locate_in_data);
  }
  return read;
}

StoredColumn column_of_array(const Columnar& read) {
  StoredColumn stored = column_of_stored(upcall::flattened(read.array));
  stored.column.leaf().time_unit = read.time_unit;
  return stored;
}

Reading read_as_columns(py::handle object, const Traits& traits, Attempt& attempt) {
  return reading_of(read_columnar(object, traits, attempt.request), object, attempt);
}

Reading read_as_scalar(py::handle object) {
  const py::object parts = upcall::take_scalar_apart(object);
  Attempt attempt;
  Reading reading = parts.is_none() ? Reading() : reading_of(columnar_of(parts), object, attempt);
  if (attempt.any()) {
    attempt.raise();
  }

  return reading;
}

bool may_mean_more(py::handle object, const Traits& traits, const Column& type, Rules rules) {
  return type.has_unknown_extension() && offers(object, traits, Offer::ArrayMethod) &&
         !(rules == Rules::Batch &&
           (type.tensor_metadata || py::bool_(upcall::is_only_storage(object))));
}

}  // namespace tde
