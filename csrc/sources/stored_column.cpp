#include "sources/stored_column.h"

#include <c10/util/accumulate.h>

#include "sources/classify.h"
#include "sources/numpy.h"

namespace tde {
namespace {

/// A tuple cannot change while the methods of its items run, as a list could.
Column column_over(const py::tuple& objects) {
  Column column;
  column.form = Column::Form::Objects;
  column.stride = sizeof(PyObject*);
  column.chunks.push_back(
      {.data = reinterpret_cast<const std::byte*>(PySequence_Fast_ITEMS(objects.ptr())),
       .length = PyTuple_GET_SIZE(objects.ptr())});
  return column;
}

Column column_over_ndarray(py::handle array) {
  Refusal refusal;
  const std::optional<ArrayView> view =
      classify(array).kind == Kind::NdArray ? read_ndarray(array, refusal).view : std::nullopt;
  if (refusal.any()) {
    refusal.raise();
  }
  TORCH_CHECK(view && view->ndim() == 1, "expected a flat array in a stored column");
  Column column;
  column.form = Column::Form::Numbers;
  column.element = view->element;
  column.stride = size_of(view->element.type);
  column.chunks.push_back({.data = view->data, .length = view->shape[0]});
  return column;
}

Column wrap_in_dictionary(Column values, Column codes) {
  codes.form = Column::Form::Dictionary;
  const Chunk& chunk = codes.chunks.front();
  for (int64_t row = 0, limit = values.rows(); row < chunk.length; ++row) {
    if (const int64_t code = codes.integer(chunk, row);
        (code < 0 || code >= limit) && !chunk.lacks(row)) {
      fail(PyExc_ValueError, "expected a code below ", limit, " at row ", row,
           " of a categorical column, but found ", code);
    }
  }
  codes.children.push_back(std::move(values));
  return codes;
}

Column wrap_in_lists(Column column, IntArrayRef shape) {
  for (size_t axis = shape.size(); axis > 1; --axis) {
    Column lists;
    lists.form = Column::Form::FixedList;
    lists.width = shape[axis - 1];
    lists.chunks.push_back({.length = c10::multiply_integers(shape.slice(0, axis - 1))});
    lists.children.push_back(std::move(column));
    column = std::move(lists);
  }
  return column;
}

}  // namespace

StoredColumn column_of_stored(py::handle stored) {
  Dims shape;
  for (const py::handle extent : stored.attr("shape")) {
    shape.push_back(extent.cast<int64_t>());
  }
  py::object values = stored.attr("values");
  const py::object validity = stored.attr("validity");
  const py::object codes = stored.attr("codes");
  const bool has_objects = PyList_Check(values.ptr());
  if (has_objects) {
    values = py::tuple(values);
  }
  Column column = has_objects ? column_over(values) : column_over_ndarray(values);
  Column picks = codes.is_none() ? Column{} : column_over_ndarray(codes);
  Chunk& rows = (codes.is_none() ? column : picks).chunks.front();
  TORCH_CHECK(rows.length == c10::multiply_integers(shape), "a stored column has the wrong size");
  if (!validity.is_none()) {
    const Chunk bits = column_over_ndarray(validity).chunks.front();
    TORCH_CHECK(bits.length * 8 >= rows.length, "a stored column's mask has the wrong size");
    rows.validity = bits.data;
  }
  if (!codes.is_none()) {
    column = wrap_in_dictionary(std::move(column), std::move(picks));
  }
  return {{wrap_in_lists(std::move(column), shape),
           Owner(py::object(py::make_tuple(values, validity, codes)))},
          shape.empty()};
}

StoredColumn column_of_ndarray(py::handle array) {
  static Imported flattened("torch_dlpack_ext._adapters.columns", "flattened");
  return column_of_stored(flattened.get()(array));
}

StoredColumn column_of_objects(py::handle values) {
  static Imported of_nested_values("torch_dlpack_ext._adapters.columns", "of_nested_values");
  const bool is_scalar = !PyList_Check(values.ptr()) && !PyTuple_Check(values.ptr());
  py::tuple objects = is_scalar ? py::tuple(py::make_tuple(values)) : py::tuple(hold(values));
  const auto first =
      std::find_if(objects.begin(), objects.end(), [](py::handle item) { return !item.is_none(); });
  if (!is_scalar && first != objects.end()) {
    const py::handle item = *first;
    if (PyList_Check(item.ptr()) || classify(item).kind == Kind::NdArray) {
      return column_of_stored(of_nested_values.get()(py::list(objects)));
    }
  }
  Column column = column_over(objects);
  return {{std::move(column), Owner(py::object(std::move(objects)))}, is_scalar};
}

}  // namespace tde
