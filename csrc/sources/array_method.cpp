#include "sources/array_method.h"

#include "core/element_types.h"
#include "sources/classify.h"
#include "sources/numpy.h"

namespace tde {
namespace {

bool is_numpy_dtype(py::handle dtype) {
  static Imported numpy_dtype("numpy", "dtype");
  return py::isinstance(dtype, numpy_dtype.get());
}

/// A Series, an Index or an extension array. `label` names a DataFrame's column.
Reading read_column(py::handle column, const std::string& label, Refusal& refusal) {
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
  Reading reading = nulls == 0 ? read_array_method(column, refusal) : Reading{};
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

Reading read_columns(py::handle frame, Refusal& refusal) {
  const auto rows = static_cast<int64_t>(py::len(frame));
  auto owners = std::make_unique<std::vector<Owner>>();
  std::vector<Part> parts;
  ScalarType type = ScalarType::Bool;
  for (const py::handle pair : frame.attr("infer_objects")().attr("items")()) {
    const std::string label = py::repr(pair[py::int_(0)]);
    const py::object column = pair[py::int_(1)];
    std::optional<ArrayView> view = read_column(column, label, refusal).view;
    if (!view || view->shape != Dims{rows}) {
      const std::string dtype = py::str(column.attr("dtype"));
      return {refusal.unsupported(c10::str("the ", dtype, " values in column ", label),
                                  "drop the column or convert it to numbers first"),
              {}};
    }
    type = promote_columns(type, view->element.type);
    owners->push_back(std::move(view->owner));
    parts.push_back({static_cast<const Block&>(*view), 0, std::ssize(parts)});
  }
  ArrayView view;
  view.protocol = Protocol::ArrayMethod;
  view.is_detached = true;
  const Dims shape{rows, std::ssize(parts)};
  assemble(view, shape, type, std::move(parts));
  view.owner = Owner(std::move(owners));
  return {std::move(view), {}};
}

}  // namespace

Reading read_array_method(py::handle object, Refusal& refusal) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), attribute_of(Offer::ArrayMethod));
  if (result == nullptr) {
    return {refusal.declined(), {}};
  }
  const py::object array = checked(result);
  if (classify(array).kind != Kind::NdArray) {
    fail(PyExc_TypeError, "expected an ndarray from ", type_name(object), ".__array__, but found ",
         type_name(array));
  }
  const bool exclusive = is_exclusive_ndarray(array);
  Reading reading = read_ndarray(array, refusal);
  if (reading.view) {
    reading.view->protocol = Protocol::ArrayMethod;
    reading.view->exclusive = exclusive;
    reading.view->is_detached = true;
  }
  return reading;
}

Reading read_pandas(py::handle object, Refusal& refusal) {
  static Imported frame_class("pandas", "DataFrame");
  Reading reading = [&] {
    if (Reading plain = read_plain_series(object); plain.view) {
      return plain;
    }
    if (!py::isinstance(object, frame_class.get())) {
      return read_column(object, "", refusal);
    }
    return has_one_numeric_dtype(object) ? read_array_method(object, refusal)
                                         : read_columns(object, refusal);
  }();
  if (reading.view) {
    reading.view->read_only = true;  // Before version 3, pandas does not say so itself.
  }
  return reading;
}

}  // namespace tde
