#include "sources/pandas.h"

#include "sources/array_method.h"
#include "sources/matrix.h"
#include "sources/numpy.h"
#include "sources/protocols.h"

namespace tde {
namespace {

bool is_numpy_dtype(py::handle dtype) {
  static Imported numpy_dtype("numpy", "dtype");
  return py::isinstance(dtype, numpy_dtype.get());
}

/// A Series, an Index or an extension array. `label` names a DataFrame's column.
Reading read_column(py::handle column, const std::string& label, Attempt& attempt) {
  static PyObject* const dtype_name = intern("dtype");
  static Imported sparse_dtype("pandas", "SparseDtype");
  static Imported categorical_dtype("pandas", "CategoricalDtype");
  static Imported missing("pandas", "NA");
  const py::object dtype = optional_attribute(column, dtype_name);
  int64_t nulls = 0;
  // What is missing from a sparse or categorical column is NaN, which is a value.
  if (dtype && !is_numpy_dtype(dtype) && !py::isinstance(dtype, sparse_dtype.get()) &&
      !py::isinstance(dtype, categorical_dtype.get())) {
    nulls = column.attr("isna")().attr("sum")().cast<int64_t>();
  }
  Reading reading = nulls == 0 ? read_array_method(column, attempt) : Reading{};
  if (reading.items && PyList_Check(reading.items.ptr())) {
    for (const py::handle item : reading.items) {
      nulls += item.is_none() || item.is(missing.get()) ? 1 : 0;
    }
  }
  if (nulls > 0) {
    raise_nulls(nulls, label);
  }
  return reading;
}

/// A Series over a numeric ndarray has no nulls, and its __array__ would only wrap that ndarray.
Reading read_plain_series(py::handle object) {
  static Imported series_class("pandas", "Series");
  static PyObject* const values_name = intern("_values");
  Reading reading;
  if (py::type::handle_of(object).is(series_class.get())) {
    const py::object values = optional_attribute(object, values_name);
    if (values && classify(values).kind == Kind::NdArray &&
        view_ndarray(values, reading.view.emplace())) {
      reading.view->protocol = Protocol::ArrayMethod;
      reading.yields = Yields::OwnScalars;
      return reading;
    }
  }
  return {};
}

bool has_one_numeric_dtype(py::handle frame) {
  const py::list dtypes = frame.attr("dtypes").attr("tolist")();
  return std::all_of(dtypes.begin(), dtypes.end(), [&](py::handle dtype) {
    return is_numpy_dtype(dtype) && dtype.equal(dtypes[0]) &&
           std::string_view("biufc").find(dtype.attr("kind").cast<char>()) !=
               std::string_view::npos;
  });
}

/// A DataFrame as a table of one chunk.
std::optional<OwnedColumn> read_table(py::handle frame, Attempt& attempt) {
  const auto rows = static_cast<int64_t>(py::len(frame));
  auto owners = std::make_unique<std::vector<Owner>>();
  Column table;
  table.form = Column::Form::Struct;
  table.chunks.push_back({.length = rows});
  for (const py::handle pair : frame.attr("infer_objects")().attr("items")()) {
    const std::string label = py::repr(pair[py::int_(0)]);
    const py::object series = pair[py::int_(1)];
    std::optional<ArrayView> view = read_column(series, label, attempt).view;
    if (!view || view->shape != Dims{rows}) {
      const std::string dtype = py::str(series.attr("dtype"));
      return attempt.unsupported(c10::str("the ", dtype, " values in column ", label),
                                 "drop the column or convert it to numbers first");
    }
    Column& column = table.children.emplace_back();
    column.form = Column::Form::Numbers;
    column.name = py::str(py::object(pair[py::int_(0)]));
    column.element = view->element;
    column.stride = view->strides[0];
    column.chunks.push_back({.data = view->data, .length = rows});
    owners->push_back(std::move(view->owner));
  }
  return OwnedColumn{std::move(table), Owner(std::move(owners))};
}

Reading read_frame(py::handle frame, Attempt& attempt) {
  Reading reading;
  if (has_one_numeric_dtype(frame)) {
    reading = read_array_method(frame, attempt);
  } else if (std::optional<OwnedColumn> table = read_table(frame, attempt)) {
    reading.view = to_matrix(std::move(*table), Protocol::ArrayMethod);
    reading.view->provenance = Provenance::Uncertain;
  }
  return reading;
}

}  // namespace

Reading read_pandas(py::handle object, const Traits& traits, Attempt& attempt) {
  static Imported frame_class("pandas", "DataFrame");
  if (!traits.type_offers(Offer::ArrayMethod)) {
    return try_protocols(object, traits, attempt);
  }
  Reading reading = read_plain_series(object);
  if (!reading.view) {
    reading = py::isinstance(object, frame_class.get()) ? read_frame(object, attempt)
                                                        : read_column(object, "", attempt);
  }
  return reading;
}

}  // namespace tde
