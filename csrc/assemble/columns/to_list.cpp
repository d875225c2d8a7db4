#include "assemble/columns/to_list.h"

#include "core/model/value_range.h"

namespace tde {
namespace {

py::object number_in(const Column& column, const Chunk& chunk, int64_t row) {
  if (column.element.encoding == Encoding::Bits) {
    return py::bool_(!Chunk{.validity = chunk.data, .first = chunk.first}.lacks(row));
  }
  return python_number({chunk.data + row * column.stride, {}, column.element});
}

class ListMaker {
 public:
  ListMaker(py::handle nulls, const FieldOptions& fields)
      : fill_(is_text(nulls) ? nulls : Py_None), fields_(fields) {}

  py::list list_of(const Column& column) {
    py::list list = steal_or_throw(PyList_New(column.rows()));
    index_ = {0};
    for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
      append({column, chunk, 0, column.chunks[chunk].length}, list);
    }
    return list;
  }

 private:
  /// Stores each row in `list`, from the position that ends `index_`.
  void append(const Cells& cells, const py::list& list) {
    // The rows that pick one entry of a dictionary share one object.
    std::vector<py::object> entries(
        cells.repay_a_table() ? cells.column.children.front().chunks[cells.index].length : 0);
    for (int64_t row = cells.first; row < cells.end(); ++row, ++index_.back()) {
      if (++made_ % kRowsBetweenSignals == 0) {
        check_signals();
      }
      py::object item;
      if (entries.empty() || cells.is_null(row)) {
        item = object_of(cells, row);
      } else {
        py::object& entry = entries[cells.column.integer(cells.chunk(), row)];
        item = entry ? entry : (entry = object_of(cells, row));
      }
      PyList_SET_ITEM(list.ptr(), index_.back(), item.release().ptr());
    }
  }

  py::object object_of(const Cells& cells, int64_t row) {
    if (cells.is_null(row)) {
      return hold(cells.column.has_lists() ? Py_None : fill_);
    }
    if (cells.column.children.empty()) {
      return cells.object(row, [&] { return fields_.where(index_); });
    }
    const Cells inside = cells.inside(row);
    if (!cells.are_lists()) {
      return object_of(inside, inside.first);
    }
    py::list list = steal_or_throw(PyList_New(inside.count));
    index_.push_back(0);
    append(inside, list);
    index_.pop_back();
    return list;
  }

  static constexpr uint64_t kRowsBetweenSignals = 1 << 16;

  py::handle fill_;
  const FieldOptions& fields_;
  Dims index_;
  uint64_t made_ = 0;
};

}  // namespace

Cells Cells::inside(int64_t row) const {
  const auto [start, length] = column.rows_inside(index, row);
  return {column.children.front(), index, start, length};
}

bool Cells::is_null(int64_t row) const {
  if (column.form == Column::Form::Objects) {
    return load<PyObject*>(chunk().data + row * column.stride) == Py_None;
  }
  return column.form == Column::Form::Nulls || chunk().lacks(row);
}

std::string_view Cells::bytes(int64_t row) const {
  const std::byte* start = chunk().data + row * column.stride;
  int64_t size = column.stride;
  if (column.form == Column::Form::Strings) {
    const int64_t offset = column.integer(chunk(), row);
    start = column.heaps[index].front() + offset;
    size = column.integer(chunk(), row + 1) - offset;
  } else if (column.form == Column::Form::StringViews) {
    const auto view = load<StringView>(start);
    size = view.size;
    start = size <= StringView::kLongestInline ? start + sizeof(view.size)
                                               : column.heaps[index][view.heap] + view.offset;
  }
  return {size == 0 ? "" : reinterpret_cast<const char*>(start), static_cast<size_t>(size)};
}

py::object Cells::object(int64_t row, c10::function_ref<std::string()> where) const {
  if (column.form == Column::Form::Objects) {
    return hold(load<PyObject*>(chunk().data + row * column.stride));
  }
  if (column.form == Column::Form::Numbers) {
    return number_in(column, chunk(), row);
  }
  const std::string_view text = bytes(row);
  if (!column.is_utf8) {
    return steal_or_throw(
        PyBytes_FromStringAndSize(text.data(), static_cast<Py_ssize_t>(text.size())));
  }
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), nullptr);
  if (decoded == nullptr && PyErr_ExceptionMatches(PyExc_UnicodeDecodeError) != 0) {
    py::error_already_set cause;
    raise_message(PyExc_ValueError,
                  c10::str("expected UTF-8 text at ", where(),
                           ", but found other bytes; cast the column to a binary type"),
                  &cause);
  }
  return steal_or_throw(decoded);
}

py::list list_of_column(const Column& column, py::handle nulls, const FieldOptions& fields) {
  return ListMaker(nulls, fields).list_of(column);
}

}  // namespace tde
