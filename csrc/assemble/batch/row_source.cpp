#include "assemble/batch/row_source.h"

#include "assemble/batch/column_rows.h"
#include "assemble/batch/python_rows.h"
#include "copy/engine.h"
#include "sources/columnar.h"

namespace tde {

std::unique_ptr<RowSource> RowSource::read(py::handle rows, std::optional<ScalarType> dtype,
                                           const FillValue& nulls,
                                           const TransformArguments& transform) {
  const Traits traits = classify(rows);
  std::optional<OwnedColumn> read =
      traits.kind == Kind::Other ? read_list_column(rows, traits) : std::nullopt;
  if (!read) {
    return std::make_unique<PythonRows>(rows, dtype, nulls, transform);
  }
  DtypeInference search(dtype);
  transform.prepare(search);
  search.note(read->column.leaf().element.type);
  return std::make_unique<ColumnRows>(std::move(read->column),
                                      std::make_shared<Owner>(std::move(read->owner)),
                                      search.type(), nulls, locate_in_rows);
}

void mark_true(std::byte* start, IntArrayRef shape, IntArrayRef strides) {
  constexpr std::byte kTrue{1};
  const auto is_one = [](int64_t extent) { return extent == 1; };
  if (strides[0] == 1 && std::ranges::all_of(shape.slice(1), is_one)) {
    std::fill_n(start, shape[0], kTrue);
  } else {
    copy::fill(shape, {start, strides, ScalarType::Bool}, &kTrue, nullptr);
  }
}

}  // namespace tde
