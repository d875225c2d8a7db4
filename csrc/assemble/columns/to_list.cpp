#include "assemble/columns/to_list.h"

#include "core/columns/decoder.h"
#include "core/columns/value_request.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

class ListMaker {
 public:
  ListMaker(py::handle nulls, Locator locate)
      : fill_(is_text(nulls) ? nulls : Py_None), locate_(locate) {}

  py::list list_of(const Column& column) {
    py::list list = steal_or_throw(PyList_New(column.rows()));
    index_ = {0};
    for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
      append(Cursor::over(column, chunk), list);
    }
    return list;
  }

 private:
  /// Stores each row in `list`, from the position that ends `index_`.
  void append(const Cursor& rows, const py::list& list) {
    if (const Column& own = *rows.column; own.form == Column::Form::Numbers && !own.holds_times() &&
                                          !own.holds_decimals() && rows.count_nulls() == 0) {
      if (c10::isFloatingType(own.element.type)) {
        return append_numbers<double>(rows, list, PyFloat_FromDouble);
      }
      if (is_integer(own.element.type) && own.element.type != c10::kUInt64) {
        return append_numbers<int64_t>(rows, list, PyLong_FromLongLong);
      }
    }
    // The rows that pick one entry of a dictionary share one object.
    std::vector<py::object> entries(entries_worth_a_table(rows));
    for (int64_t row = rows.first; row < rows.end(); ++row, ++index_.back()) {
      if (++made_ % kRowsBetweenSignals == 0) {
        check_signals();
      }
      py::object item;
      if (entries.empty() || rows.is_null(row)) {
        item = object_of(rows, row);
      } else {
        py::object& entry = entries[rows.column->integer(rows.stored(), row)];
        item = entry ? entry : (entry = object_of(rows, row));
      }
      PyList_SET_ITEM(list.ptr(), index_.back(), item.release().ptr());
    }
  }

  template <class Number, class Make>
  void append_numbers(const Cursor& rows, const py::list& list, Make make) {
    const Decoder decoder(*rows.column, c10::CppTypeToScalarType<Number>::value);
    std::array<Number, 512> numbers;
    for (int64_t done = 0; done < rows.count; done += std::ssize(numbers), check_signals()) {
      const Cursor part = rows.part(done, std::min(rows.count - done, std::ssize(numbers)));
      decoder.write(part, reinterpret_cast<std::byte*>(numbers.data()), sizeof(Number));
      for (int64_t i = 0; i < part.count; ++i) {
        PyList_SET_ITEM(list.ptr(), index_.back()++,
                        steal_or_throw(make(numbers[i])).release().ptr());
      }
    }
  }

  py::object object_of(const Cursor& rows, int64_t row) {
    if (rows.is_null(row)) {
      return hold(rows.column->has_lists() ? Py_None : fill_);
    }
    if (rows.column->children.empty()) {
      return object_at(rows, row, [&] { return locate_(index_); });
    }
    const Cursor inside = rows.inside(row);
    if (!rows.column->is_list_level()) {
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
  Locator locate_;
  Dims index_;
  uint64_t made_ = 0;
};

}  // namespace

py::object object_at(const Cursor& leaf, int64_t row, c10::function_ref<std::string()> where) {
  const Column& column = *leaf.column;
  if (column.form == Column::Form::Objects) {
    return hold(load<PyObject*>(leaf.stored().data + row * column.stride));
  }
  if (column.holds_decimals()) {
    return decimal_at(leaf, row);
  }
  if (column.form == Column::Form::Numbers) {
    py::object number = python_number(leaf.part(row - leaf.first, 1).numbers().input());
    return column.holds_times() ? upcall::time_count_class(number, column.time_unit) : number;
  }
  const std::string_view text = leaf.bytes(row);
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

py::list list_of_column(const Column& column, py::handle nulls, Locator locate) {
  return ListMaker(nulls, locate).list_of(column);
}

}  // namespace tde
