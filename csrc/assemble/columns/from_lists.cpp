#include "assemble/columns/from_lists.h"

#include "assemble/columns/to_list.h"
#include "assemble/nested/shape_check.h"
#include "core/columns/unnested.h"
#include "sources/libraries.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

/// A list of the items of a row, or else the value that `item` is.
py::object opened_row(py::handle item, size_t depth, c10::function_ref<std::string()> where) {
  static PyObject* const to_list = intern("tolist");
  if (PyList_Check(item.ptr()) || (depth < 2 && PyTuple_Check(item.ptr()))) {
    return steal_or_throw(PySequence_List(item.ptr()));
  }
  const Traits traits = classify(item);
  if (traits.kind == Kind::Other || traits.kind == Kind::NdArray) {
    Columnar read = read_columnar(item, traits);
    if (read.array && !read.time_unit.empty()) {
      read.column = column_of_array(read);
    }
    if (read.column) {
      const py::list rows =
          list_of_column(read.column->column, Py_None, [&](IntArrayRef) { return where(); });
      return read.column->is_scalar ? py::object(rows[0]) : py::object(rows);
    }
    if (read.rows || read.array) {
      return read.rows ? read.rows : read.array.attr(to_list)();
    }
  }
  const py::object list_maker = is_text(item) ? py::object() : optional_attribute(item, to_list);
  return list_maker ? list_maker() : hold(item);
}

}  // namespace

OwnedColumn column_of_lists(py::handle rows, Locator locate) {
  std::vector<ListLevel> levels;
  const py::object outer = opened_row(rows, 0, [&] { return locate({}); });
  if (!PyList_Check(outer.ptr())) {
    fail(PyExc_TypeError, "expected rows at ", locate({}), ", but found ", brief_repr(outer));
  }
  for (auto items = outer.cast<py::list>();; check_signals()) {
    if (std::ssize(levels) > kMaxDims || runs_deeper(items, kMaxDims)) {
      fail(PyExc_ValueError, "the lists of ", locate({}),
           " are nested too deeply, or have a cycle");
    }
    ListLevel level{.rows = std::ssize(items), .width = -1};
    py::list inside;
    py::list values;
    std::optional<int64_t> a_list;
    std::optional<int64_t> a_value;
    for (int64_t at = 0; at < level.rows; ++at) {
      const py::object item = opened_row(py::object(items[at]), levels.size() + 1,
                                         [&] { return locate(index_in(levels, at)); });
      values.append(is_null(item) ? py::none() : item);
      if (PyList_Check(item.ptr())) {
        inside += item;
        a_list = at;
      } else if (is_null_among_text(item)) {
        level.validity.clear(at, level.rows);
      } else {
        a_value = at;
      }
      level.offsets.push_back(std::ssize(inside));
    }
    if (!a_list) {
      return inside_lists(column_of_objects(values), std::move(levels));
    }
    if (a_value) {
      fail(PyExc_ValueError, "expected a list at ", locate(index_in(levels, *a_value)), ", as at ",
           locate(index_in(levels, *a_list)), ", but found ",
           brief_repr(py::object(values[*a_value])));
    }
    levels.push_back(std::move(level));
    items = inside;
  }
}

}  // namespace tde
