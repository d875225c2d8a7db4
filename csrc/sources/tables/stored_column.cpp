#include "sources/tables/stored_column.h"

#include <c10/util/accumulate.h>

#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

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

ArrayView view_part(py::handle array, int64_t ndim) {
  Refusal refusal;
  std::optional<ArrayView> view =
      classify(array).kind == Kind::NdArray ? read_ndarray(array, refusal).view : std::nullopt;
  if (refusal.any()) {
    refusal.raise();
  }
  TORCH_CHECK(view && view->ndim() == ndim, "a part of a column has the wrong number of axes");
  return std::move(*view);
}

Column column_over_ndarray(py::handle array) {
  const ArrayView view = view_part(array, 1);
  return Column::of_numbers(view.data, view.element, view.shape[0], view.strides[0]);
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

}  // namespace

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
  column.is_inferred = stored.attr("is_inferred").cast<bool>();
  py::object decimals = stored.attr("decimals");
  if (!decimals.is_none()) {
    decimals = py::tuple(decimals);
    TORCH_CHECK(std::cmp_equal(py::len(decimals), column.rows()), "a stored column lacks decimals");
    column.decimals = Column::Exact::Objects;
    column.decimal_bytes = sizeof(PyObject*);
    column.heaps.push_back({column_over(decimals).chunks.front().data});
  }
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
           Owner(py::object(py::make_tuple(values, validity, codes, decimals)))},
          shape.empty()};
}

OwnedColumn table_of_blocks(py::handle blocks) {
  const py::tuple arrays(blocks.attr("arrays"));
  const auto rows = blocks.attr("length").cast<int64_t>();
  const ArrayView block_of = view_part(py::object(blocks.attr("block_of")), 1);
  const ArrayView row_of = view_part(py::object(blocks.attr("row_of")), 1);
  TORCH_CHECK(block_of.element == Element{c10::kLong} && row_of.element == block_of.element &&
                  row_of.shape == block_of.shape,
              "expected two int64 for the place of each column");
  const auto reader = [](const Block& numbers) {
    return [data = numbers.data, step = numbers.strides[0]](int64_t i) {
      return load<int64_t>(data + i * step);
    };
  };
  const auto block_at = reader(block_of);
  const auto row_at = reader(row_of);
  Column table;
  table.form = Column::Form::Struct;
  table.chunks.push_back({.length = rows});
  const int64_t columns = block_of.shape[0];
  for (int64_t start = 0, end = 0; start < columns; start = end) {
    const int64_t block = block_at(start);
    const int64_t first = row_at(start);
    while (end < columns && block_at(end) == block && row_at(end) - first == end - start) {
      ++end;
    }
    const ArrayView values = view_part(py::object(arrays[block]), 2);
    TORCH_CHECK(values.shape[1] == rows && first >= 0 && first <= values.shape[0] - (end - start),
                "a column lies outside its block");
    Column& run = table.children.emplace_back(Column::of_numbers(
        values.data + first * values.strides[0], values.element, rows, values.strides[1]));
    run.repeats = end - start;
    run.repeat_stride = values.strides[0];
  }
  return {std::move(table), Owner(py::object(arrays))};
}

StoredColumn column_of_objects(py::handle values) {
  const bool is_scalar = !PyList_Check(values.ptr()) && !PyTuple_Check(values.ptr());
  py::tuple objects = is_scalar ? py::tuple(py::make_tuple(values)) : py::tuple(hold(values));
  const auto first = std::find_if_not(objects.begin(), objects.end(), is_null_among_text);
  if (!is_scalar && first != objects.end()) {
    const Traits traits = classify(*first);
    if (PyList_Check((*first).ptr()) || traits.kind == Kind::NdArray ||
        traits.kind == Kind::Tensor || (traits.kind == Kind::Other && traits.offers != 0)) {
      return column_of_stored(upcall::of_nested_values(py::list(objects)));
    }
  }
  Column column = column_over(objects);
  return {{std::move(column), Owner(py::object(std::move(objects)))}, is_scalar};
}

}  // namespace tde
