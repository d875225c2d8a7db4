#include "sources/pyarrow.h"

#include "sources/protocols.h"

namespace tde {
namespace {

/// The attribute in which a scalar keeps its contents, which is None if it is null.
py::object contents_of(py::handle row, const char* name) {
  py::object contents = row.attr(name);
  if (contents.is_none()) {
    raise_nulls(1, "");
  }
  return contents;
}

}  // namespace

Reading read_pyarrow_list_row(py::handle row, const Traits& /*traits*/, Attempt& attempt) {
  const py::object values = contents_of(row, "values");
  Reading reading = read_array(values, classify(values), attempt);
  reading.yields = Yields::NoRows;
  return reading;
}

Reading read_pyarrow_extension_row(py::handle row, const Traits& /*traits*/, Attempt& attempt) {
  static Imported repeat("pyarrow", "repeat");
  static Imported fixed_list_row("pyarrow", "FixedSizeListScalar");
  static Imported fixed_lists("pyarrow", "FixedSizeListArray.from_arrays");
  // Only a column has the type that says what the storage means, so the row is made into one.
  const py::object value = contents_of(row, "value");
  const bool can_share = py::isinstance(value, fixed_list_row.get()) && py::len(value) > 0;
  const py::object storage =
      can_share ? fixed_lists.get()(value.attr("values"), py::arg("type") = value.attr("type"))
                : repeat.get()(value, 1);
  const py::object column = row.attr("type").attr("wrap_array")(storage);
  attempt.keeps_lists = false;
  Reading reading = read_array(column, classify(column), attempt);
  if (ArrayView* view = reading.view ? &*reading.view : nullptr;
      view != nullptr && view->ndim() > 0) {
    view->shape.erase(view->shape.begin());
    view->strides.erase(view->strides.begin());
  } else if (reading.items) {
    reading.items = reading.items[py::int_(0)];
  }
  reading.yields = Yields::NoRows;
  return reading;
}

}  // namespace tde
