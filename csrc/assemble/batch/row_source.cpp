#include "assemble/batch/row_source.h"

#include "assemble/batch/column_rows.h"
#include "assemble/batch/even_rows.h"
#include "assemble/batch/python_rows.h"
#include "core/model/element_types.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

DtypeInference inference_for(const RowOptions& options) {
  DtypeInference dtype(options.dtype);
  options.transform.prepare(dtype);
  return dtype;
}

/// The dtype of the batch, for rows whose own is known.
ScalarType type_for(ScalarType own, const RowOptions& options) {
  DtypeInference dtype = inference_for(options);
  dtype.note(own);
  return dtype.type();
}

std::unique_ptr<RowSource> rows_of_column(OwnedColumn source, const RowOptions& options) {
  const ScalarType type =
      type_of_leaf(source.column.leaf(), inference_for(options), options.nulls, options.precedent);
  return std::make_unique<ColumnRows>(std::move(source), type, options);
}

/// No value unless it has one number for each row.
std::optional<OwnedColumn> column_of_field(const Dataset& field, const ValueRequest& request,
                                           Locator locate) {
  PickedRows picked = field.has_fields() ? PickedRows() : field.read(request, locate);
  if (picked.taken && !field.is_wrapped()) {
    const py::object snapshot = upcall::dataset_of_taken(picked.taken);
    const std::optional<Dataset> again = Dataset::of(snapshot, classify(snapshot));
    picked = again && !again->has_fields() ? again->read(request, locate) : PickedRows();
  }
  if (picked.array && picked.array->view.ndim() == 1) {
    return as_column(std::move(*picked.array));
  }
  const bool is_flat = picked.column && picked.column->column.picked().has_numbers();
  return is_flat ? std::move(picked.column) : std::nullopt;
}

/// The fill of each column.
std::vector<FillValue> fills_of(const Dataset& table, const RowOptions& options) {
  if (!options.column_nulls) {
    return std::vector(table.field_count(), options.nulls);
  }
  const py::dict unmet = py::type::of(py::dict())(options.column_nulls);
  std::vector<FillValue> fills;
  fills.reserve(table.field_count());
  for (int64_t i = 0; i < table.field_count(); ++i) {
    fills.emplace_back(unmet.attr("pop")(table.key(i), py::none()), "nulls");
  }
  if (!unmet.empty()) {
    fail(PyExc_KeyError, "nulls names ", std::string(py::repr(unmet.begin()->first)),
         ", which is not a column of ", options.locate({}));
  }
  return fills;
}

std::unique_ptr<RowSource> rows_of_fields(const Dataset& table, const RowOptions& options) {
  std::vector<FillValue> fills = fills_of(table, options);
  std::vector<OwnedColumn> columns;
  std::optional<ScalarType> common;
  std::string own_unit;
  for (int64_t i = 0; i < table.field_count(); ++i) {
    ValueRequest request = options.request();
    request.fills_nulls = fills[i].is_given();
    std::optional<OwnedColumn> column =
        column_of_field(table.field(i), request,
                        [&](IntArrayRef row) { return options.locate(row) + index_text(i); });
    if (const py::object structs =
            column || options.column_nulls ? py::object() : table.read().taken) {
      return RowSource::read(structs, options);
    }
    if (!column && !table.has_names() && !options.column_nulls) {
      const bool keeps_digits = options.dtype.has_value();
      return RowSource::read(upcall::rows_of_tuples(table.wrap(), keeps_digits), options);
    }
    if (!column) {
      fail(PyExc_TypeError, "expected one number for each row in every column of ",
           options.locate({}), ", but found something else in column ",
           std::string(py::repr(table.key(i))),
           "; take one column, or use as_tensors() or a Collator for a result for each");
    }
    const Column& leaf = column->column.leaf();
    require_one_unit(options.precedent != nullptr ? options.precedent->time_unit : own_unit,
                     leaf.time_unit, options.locate);
    const ScalarType own = leaf.natural_type();
    common = (table.has_names() ? promote_columns : promote)(common.value_or(own), own);
    columns.push_back(std::move(*column));
  }
  return std::make_unique<TableRows>(std::move(columns), std::move(fills), table.rows().count(),
                                     type_for(common.value_or(ScalarType::Double), options),
                                     options);
}

std::unique_ptr<RowSource> rows_of_dataset(const Dataset& dataset, const RowOptions& options) {
  if (dataset.has_fields()) {
    return rows_of_fields(dataset, options);
  }
  PickedRows picked = dataset.read(options.request(), options.locate);
  if (picked.array) {
    const ScalarType type = type_for(picked.array->view.element.type, options);
    return std::make_unique<ArrayRows>(std::move(*picked.array), type, options);
  }
  if (picked.taken) {
    return RowSource::read(picked.taken, options);
  }
  if (picked.column->column.picked().form == Column::Form::Nulls && dataset.rows().count() > 0) {
    return RowSource::read(nones(dataset.rows().count()), options);  // They may stand for any rank.
  }
  if (!picked.column->column.leaf().has_numbers()) {
    fail(PyExc_TypeError, "expected numbers in ", options.locate({}),
         ", but found text or other objects; encode them as numbers first, as categories= does");
  }
  return rows_of_column(std::move(*picked.column), options);
}

}  // namespace

std::unique_ptr<RowSource> RowSource::read(py::handle rows, const RowOptions& options) {
  if (options.column_nulls) {
    const py::object table = upcall::dataset_of_table(rows);
    return rows_of_fields(*Dataset::of(table, classify(table)), options);
  }
  const DtypeInference dtype = inference_for(options);
  std::optional<Interpretation> source;
  if (const Traits traits = classify(rows); traits.kind == Kind::Other) {
    if (const std::optional<Dataset> dataset = Dataset::of(rows, traits)) {
      return rows_of_dataset(*dataset, options);
    }
    source = interpret(rows, traits,
                       {.rules = Rules::Batch,
                        .is_item = true,
                        .keeps_lists = true,
                        .request = options.request()});
  }
  if (source && source->column) {
    return rows_of_column(std::move(*source->column), options);
  }
  return std::make_unique<PythonRows>(rows, std::move(source), dtype, options);
}

ScalarType type_of_leaf(const Column& leaf, DtypeInference dtype, const FillValue& nulls,
                        const Precedent* precedent) {
  const bool is_untyped = leaf.form == Column::Form::Nulls;
  if (precedent != nullptr && (is_untyped || leaf.is_inferred)) {
    dtype.follow(precedent->type);
  }
  if (is_untyped) {
    dtype.fall_back_on(nulls.is_given() ? dtype.type_of(nulls.kind()) : leaf.element.type);
    dtype.note_empty(Rules::Exact);
  } else if (leaf.is_weakly_typed) {
    dtype.note(c10::isComplexType(leaf.element.type) ? Kind::Complex : Kind::Float);
  } else {
    dtype.note(leaf.natural_type());
  }
  return dtype.type();
}

int64_t find_ragged_ndim(RowSource& rows, int64_t least) {
  const int64_t ndim = rows.find_ndim(least);
  if (ndim < 2) {
    fail(PyExc_ValueError,
         "expected each of rows to be an array or a sequence, but found single numbers; "
         "stack() takes those");
  }
  return ndim;
}

}  // namespace tde
