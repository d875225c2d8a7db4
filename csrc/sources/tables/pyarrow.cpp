#include "sources/tables/pyarrow.h"

#include "sources/protocols/protocols.h"

namespace tde {
namespace {

bool is_null_row(py::handle row, const Attempt& attempt) {
  static PyObject* const is_valid = intern("is_valid");
  return attempt.rules == Rules::Batch && !py::bool_(row.attr(is_valid));
}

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
  if (is_null_row(row, attempt)) {
    return {.items = py::none(), .yields = Yields::NoRows};
  }
  const py::object values = contents_of(row, "values");
  Reading reading = read_array(values, classify(values), attempt);
  reading.yields = Yields::NoRows;
  return reading;
}

Reading read_pyarrow_extension_row(py::handle row, const Traits& /*traits*/, Attempt& attempt) {
  static Imported repeat("pyarrow", "repeat");
  static Imported fixed_list_row("pyarrow", "FixedSizeListScalar");
  static Imported fixed_lists("pyarrow", "FixedSizeListArray.from_arrays");
  if (is_null_row(row, attempt)) {
    return {.items = py::none(), .yields = Yields::NoRows};
  }
  // Only a column has the type that says what the storage means, so the row is made into one.
  const py::object value = contents_of(row, "value");
  const bool can_share = py::isinstance(value, fixed_list_row.get()) && py::len(value) > 0;
  const py::object storage =
      can_share ? fixed_lists.get()(value.attr("values"), py::arg("type") = value.attr("type"))
                : repeat.get()(value, 1);
  const py::object column = row.attr("type").attr("wrap_array")(storage);
  attempt.keeps_lists = false;
  Reading reading = read_array(column, classify(column), attempt);
  if (reading.view && reading.view->ndim() > 0) {
    reading.drop_first_axis();
  } else if (reading.items.is(column)) {
    reading.items = value;  // Its lists are ragged.
  } else if (reading.items) {
    reading.items = reading.items[py::int_(0)];
  }
  reading.yields = Yields::NoRows;
  return reading;
}

}  // namespace tde
