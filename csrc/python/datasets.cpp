// The private functions behind Dataset and Vocabulary, whose classes are in Python.
#include "assemble/batch/row_source.h"
#include "assemble/columns/to_list.h"
#include "assemble/columns/vocabulary.h"
#include "assemble/drop_in/tensor_dataset.h"
#include "assemble/nested/array_or_sequence.h"
#include "assemble/tree/container.h"
#include "assemble/tree/dataset_tree.h"
#include "assemble/tree/record.h"
#include "core/convert/to_tensor.h"
#include "core/read_only/proc_maps.h"
#include "python/bindings.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "sources/dataset/indices.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

py::object all_rows(py::handle length) {
  const auto count = length.cast<int64_t>();
  return wrap_selection({count, 0, 1, count});
}

py::object count_rows(py::handle rows) {
  return py::int_(unwrap_selection(rows).count());
}

py::object select_rows(py::handle rows, py::handle index) {
  const Selection& own = unwrap_selection(rows);
  Indices indices = read_indices(index, own.count());
  if (indices.is_single) {
    fail(PyExc_TypeError, "expected a sequence of indices, but found a single one");
  }
  return wrap_selection(own.then(std::move(indices.rows)));
}

/// The length of the source, and a range or a list of its rows.
py::object list_rows(py::handle rows) {
  static Imported range("builtins", "range");
  const Selection& own = unwrap_selection(rows);
  return py::make_tuple(own.source_rows(), own.is_range()
                                               ? range(own[0], own[own.count()], own.step())
                                               : Dataset::indices_of(own));
}

py::object index_dataset(py::handle source, py::handle rows, py::handle index) {
  const Dataset dataset(source, rows);
  Indices indices = read_indices(index, dataset.rows().count());
  const Dataset part = dataset.select(std::move(indices.rows));
  return indices.is_single ? py::object(samples_of(part)[0]) : part.wrap();
}

py::object dataset_field(py::handle source, py::handle rows, py::handle position) {
  const Dataset dataset(source, rows);
  const auto at = position.cast<int64_t>();
  TORCH_CHECK_INDEX(dataset.has_fields() && at >= 0 && at < dataset.field_count(), "no such field");
  return dataset.field(at).wrap();
}

py::object dataset_samples(py::handle source, py::handle rows, py::handle keeps_digits) {
  return samples_of(Dataset(source, rows), keeps_digits.cast<bool>());
}

/// The rows of a parsed or packed column as Python's own lists, numbers and strings.
py::object python_rows(py::handle source, py::handle rows) {
  const PickedRows picked = Dataset(source, rows).read();
  TORCH_CHECK_TYPE(picked.column, "expected a column that has been parsed or packed");
  return list_of_column(picked.column->column, Py_None, locate_in_rows);
}

/// A tuple of (name, column) pairs, a list of Python objects, an ndarray, or a Dataset of a column
/// that has been parsed. None if it is no table or column.
py::object take_table_apart(py::handle object) {
  Columnar read = read_columnar(object, classify(object));
  if (read.members) {
    return py::tuple(read.members);
  }
  if (read.array && !read.time_unit.empty()) {
    read = {.column = column_of_array(read)};  // An array would not keep the unit.
  }
  if (!read.column || read.column->is_scalar) {
    return read.array ? read.array : read.rows ? read.rows : py::none();
  }
  // Reading a Python object writes to it, which would make each forked worker copy them all.
  if (const Column& column = read.column->column; column.form == Column::Form::Objects) {
    return list_of_column(column, Py_None, locate_in_rows);
  }
  return Dataset::of_column(std::move(*read.column), object).wrap();
}

py::object watch_files_of(py::handle source, py::handle may_close) {
  return watch_files(source, may_close.cast<bool>());
}

/// The start, end, path, offset and writability of each mapping that shows just what a file holds.
py::object file_mappings() {
  py::list found;
  for (const auto& [begin, end, readable, file] : all_file_regions()) {
    if (file.shared || !file.writable) {
      const py::object path = steal_or_throw(PyUnicode_DecodeFSDefault(file.start.path.c_str()));
      found.append(py::make_tuple(begin, end, path, file.start.offset, file.writable));
    }
  }
  return found;
}

/// A tensor over any array's memory, which is only to be read. None if it is no array.
py::object tensor_to_read(py::handle object) {
  const HiddenFromModes hidden;
  Interpretation source = interpret(object, classify(object), {.rules = Rules::Exact});
  if (!source.view) {
    return py::none();
  }
  return wrap_tensor(to_tensor(std::move(*source.view), {.shares_read_only = true}));
}

py::object fields_of(py::handle object) {
  const std::optional<Container> container = Container::of(object, classify(object));
  return container ? py::object(container->items()) : py::none();
}

py::object without_values(py::handle object) {
  KeyPath path;
  return Container::of(object, classify(object)).value().map(path, [](py::handle) -> py::object {
    return py::none();
  });
}

py::object are_lists_records(py::handle samples) {
  return py::bool_(are_records(py::list(hold(samples)), nullptr));
}

py::object has_lists_too_deep(py::handle values) {
  return py::bool_(runs_deeper(values, kMaxDims));
}

py::object prepare_vocabulary(py::handle values, py::handle unknown) {
  const py::object capsule = Vocabulary::prepare(
      values, unknown.is_none() ? std::nullopt : std::optional(unknown.cast<int64_t>()),
      [] { return std::string("a Vocabulary"); });
  return py::make_tuple(capsule, Vocabulary::inside(capsule).values());
}

}  // namespace

void bind_datasets(py::module_& module) {
  define(module, "_all_rows", all_rows);
  define(module, "_count_rows", count_rows);
  define(module, "_select_rows", select_rows);
  define(module, "_list_rows", list_rows);
  define(module, "_index", index_dataset);
  define(module, "_field", dataset_field);
  define(module, "_samples", dataset_samples);
  define(module, "_python_rows", python_rows);
  define(module, "_has_lists_too_deep", has_lists_too_deep);
  define(module, "_take_apart", take_table_apart);
  define(module, "_watch_files", watch_files_of);
  define(module, "_check_for_column", check_for_column);
  define(module, "_file_mappings", file_mappings);
  define(module, "_tensor_to_read", tensor_to_read);
  define(module, "_fields_of", fields_of);
  define(module, "_without_values", without_values);
  define(module, "_are_records", are_lists_records);
  define(module, "_prepare_vocabulary", prepare_vocabulary);
  define(module, "_gather_tensors", gather_tensors);
  define(module, "_take_items", take_items);
  define(module, "_split_rows", split_rows);
}

}  // namespace tde
