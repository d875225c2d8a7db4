#include "assemble/batch/row_source.h"

#include "assemble/batch/column_rows.h"
#include "assemble/batch/python_rows.h"

namespace tde {

std::unique_ptr<RowSource> RowSource::read(py::handle rows, const RowOptions& options) {
  DtypeInference dtype(options.dtype);
  options.transform.prepare(dtype);
  std::optional<Interpretation> source;
  if (const Traits traits = classify(rows); traits.kind == Kind::Other) {
    source = interpret(
        rows, traits,
        {.rules = Rules::Exact, .is_item = true, .is_for_batch = true, .keeps_lists = true});
  }
  if (!source || !source->column) {
    return std::make_unique<PythonRows>(rows, std::move(source), dtype, options);
  }
  const Column& leaf = source->column->column.leaf();
  const bool has_no_type = leaf.form == Column::Form::Nulls && options.precedent != nullptr;
  dtype.note(has_no_type ? options.precedent->type.value_or(leaf.element.type) : leaf.element.type);
  return std::make_unique<ColumnRows>(std::move(*source->column), dtype.type(), options);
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
