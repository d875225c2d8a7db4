#include "assemble/tree/field_function.h"

#include "assemble/columns/categorical.h"
#include "assemble/columns/from_lists.h"
#include "assemble/columns/to_list.h"
#include "assemble/tree/collator.h"
#include "assemble/tree/dataset_tree.h"
#include "assemble/tree/table.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

/// The `nulls` that a batch call has in its partial, or None. Null if it is some other function.
py::object own_nulls_of(py::handle function) {
  static Imported partial("functools", "partial");
  const bool is_partial = py::type::handle_of(function).is(partial.get());
  const py::object inner = is_partial ? py::object(function.attr("func")) : hold(function);
  if (!inner.is(upcall::pad.get()) && !inner.is(upcall::stack.get()) &&
      !inner.is(upcall::pack.get())) {
    return {};
  }
  return is_partial ? function.attr("keywords").attr("get")("nulls") : py::none();
}

/// The advice to give `nulls` would puzzle a caller who has, to the outer call.
py::object call_own_function(py::handle function, py::handle column, bool is_wrapped,
                             FieldOptions& fields) {
  try {
    return is_wrapped ? upcall::call_with_samples(function, column) : function(column);
  } catch (py::error_already_set& error) {
    const std::optional<std::string> place = place_of_null(error);
    if (!place || fields.nulls().is_none()) {
      throw;
    }
    refuse_null(
        *place,
        "; the outer call's nulls reaches only stack, pad or pack, bare or in a partial, so "
        "fill it inside this function");
  }
}

/// The rows with positions for their values, in a form that the batch calls take.
py::object encode_rows(py::handle column, py::handle nulls, FieldOptions& fields) {
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  const Traits traits = classify(column);
  std::optional<OwnedColumn> stored;
  if (const std::optional<Dataset> dataset = Dataset::of(column, traits)) {
    if (dataset->has_fields() && dataset->is_wrapped()) {
      return encode_rows(samples_of(*dataset), nulls, fields);
    }
    if (dataset->has_fields()) {
      refuse_table_of_categories(fields);
    }
    PickedRows picked = dataset->read(fields.request(), locate);
    if (picked.taken) {
      return encode_rows(picked.taken, nulls, fields);
    }
    stored = picked.array ? column_of_picks(std::move(*picked.array), locate)
                          : std::move(*picked.column);
  } else if (traits.kind == Kind::Other && !PyList_Check(column.ptr())) {
    Columnar read = read_columnar(column, traits);
    if (read.members) {
      refuse_table_of_categories(fields);
    }
    if (read.column && !read.column->is_scalar) {
      stored = std::move(*read.column);
    }
  }
  const auto encode = [&](const Column& values) {
    return encode_categories(values, fields.kept_categories(), nulls, locate);
  };
  const Column::Form form = stored ? stored->column.leaf().form : Column::Form::Objects;
  if (form != Column::Form::Objects && form != Column::Form::Nulls) {
    return Dataset::of_column(encode(stored->column), Py_None).wrap();
  }
  // Rows of only nulls do not show their rank, which a column would fix and Python's lists do not.
  const py::object rows = stored ? list_of_column(stored->column, Py_None, locate) : hold(column);
  return list_of_column(encode(column_of_lists(rows, locate).column).column, Py_None, locate);
}

py::object position_of_fill(py::handle text, FieldOptions& fields) {
  const at::Tensor position =
      assemble_categories(column_of_objects(text).column, fields.kept_categories(), Py_None,
                          [&](IntArrayRef) { return fields.where(); }, {.device = c10::kCPU});
  return py::int_(*position.const_data_ptr<int64_t>());
}

}  // namespace

bool is_batch_call(py::handle function) {
  return bool(own_nulls_of(function));
}

py::object call_field_function(py::handle function, py::handle column, FieldOptions& fields) {
  const Traits traits = classify(column);
  const std::optional<Dataset> dataset = traits.library->is_dataset && !PyList_Check(column.ptr())
                                             ? Dataset::of(column, traits)
                                             : std::nullopt;
  const bool is_wrapped = dataset && dataset->is_wrapped();
  if (is_wrapped && !dataset->has_fields() &&
      (!dataset->has_wrapped_column() ||
       (fields.categories() && dataset->read(fields.request()).taken))) {
    return convert_samples(samples_of(*dataset), fields);
  }
  const py::object own_nulls = own_nulls_of(function);
  if (!own_nulls) {
    return fields.call([&] { return call_own_function(function, column, is_wrapped, fields); });
  }
  const py::handle given = fields.nulls();
  py::object nulls = own_nulls.is_none() ? hold(given) : own_nulls;
  Precedent of_positions{.type = ScalarType::Long};
  Precedent* precedent = fields.precedent();
  py::object rows = hold(column);
  if (fields.categories()) {
    rows = encode_rows(column, nulls, fields);
    nulls = is_text(nulls) ? position_of_fill(nulls, fields) : nulls;
    precedent = precedent != nullptr ? precedent : &of_positions;
    precedent->type = precedent->type.value_or(ScalarType::Long);
  }
  const bool passes_nulls = !nulls.is_none() && !is_text(nulls);
  return fields.call([&] {
    const Precedent::Offer offer(precedent);
    return passes_nulls ? function(rows, py::arg("nulls") = nulls) : function(rows);
  });
}

}  // namespace tde
