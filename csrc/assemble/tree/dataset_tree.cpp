#include "assemble/tree/dataset_tree.h"

#include "assemble/batch/column_to_tensor.h"
#include "assemble/batch/even_rows.h"
#include "assemble/columns/to_list.h"
#include "assemble/tree/as_tensors.h"
#include "assemble/tree/collator.h"
#include "assemble/tree/container.h"
#include "assemble/tree/table.h"
#include "core/columns/flatten.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

PlaceOptions on_host() {
  return {.device = c10::kCPU};
}

Container container_of(const Dataset& dataset, py::handle model) {
  std::optional<Container> container = Container::of(model, classify(model));
  TORCH_CHECK(container && container->size() == dataset.field_count(),
              "the class of this Dataset's samples no longer has the same fields");
  return std::move(*container);
}

py::object convert_fields(const Dataset& dataset, FieldOptions& fields) {
  if (fields.categories()) {
    refuse_table_of_categories(fields);
  }
  const int64_t count = dataset.rows().count();
  const py::handle model = count > 0 ? dataset.model_of_row(0) : dataset.model();
  // A class that knows the size of its batch learns it from the samples.
  py::object samples = py::none();
  if (!PyDict_CheckExact(model.ptr()) && dataset.has_names()) {
    samples = py::tuple(count);
    for (int64_t row = 0; row < count; ++row) {
      PyTuple_SET_ITEM(samples.ptr(), row, dataset.model_of_row(row).inc_ref().ptr());
    }
  }
  const py::object batch =
      container_of(dataset, model)
          .build(
              fields.path(),
              [&](int64_t i) { return convert_tree(dataset.field(i).wrap(), fields); }, samples);
  return dataset.gaps().is_none() || !PyDict_CheckExact(batch.ptr())
             ? batch
             : upcall::with_keys_of_samples(batch, dataset.wrap(), fields.fields_named_inside());
}

py::object convert_rows(const Dataset& dataset, FieldOptions& fields) {
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  PickedRows picked = dataset.read(fields.request(), locate);
  if (picked.taken) {
    const bool are_samples = PyList_CheckExact(picked.taken.ptr()) && py::len(picked.taken) > 0;
    return are_samples ? convert_samples(picked.taken, fields) : convert_tree(picked.taken, fields);
  }
  if (picked.array && !fields.categories()) {
    const ScalarType type = fields.dtype_for(picked.array->view.element.type);
    return wrap_tensor(array_to_tensor(std::move(*picked.array), type, locate, fields.place()));
  }
  return convert_column({picked.array ? column_of_picks(std::move(*picked.array), locate)
                                      : std::move(*picked.column)},
                        fields);
}

py::list rows_of_tensor(at::Tensor batch) {
  return py::list(wrap_tensor(std::move(batch)).attr("unbind")());
}

/// Null if the rows have nulls, or differ in shape.
py::object samples_if_even(OwnedColumn& rows, ScalarType type) {
  if (const Measurement found = measure(rows.column); found.nulls > 0 || found.ragged) {
    return {};
  }
  return rows_of_tensor(
      column_to_tensor(std::move(rows), type, Py_None, locate_in_rows, on_host()));
}

py::list samples_of_column(const Dataset& dataset, OwnedColumn rows, bool keeps_digits) {
  if (rows.column.leaf().form != Column::Form::Numbers) {
    return list_of_column(rows.column, Py_None, locate_in_rows);
  }
  const Column& leaf = rows.column.leaf();
  const ScalarType type = keeps_digits ? leaf.element.type : leaf.natural_type();
  if (py::object even = samples_if_even(rows, type)) {
    return even;
  }
  const int64_t count = dataset.rows().count();
  if (count == 1) {
    return py::list(py::make_tuple(upcall::as_sample(
        list_of_column(rows.column, Py_None, locate_in_rows)[0], wrap_dtype(type))));
  }
  py::list samples;
  for (int64_t row = 0; row < count; ++row, check_signals()) {
    samples.append(samples_of(dataset.select({count, row, 1, 1}), keeps_digits)[0]);
  }
  return samples;
}

}  // namespace

OwnedColumn column_of_picks(PickedArray array, Locator locate) {
  if (array.view.ndim() == 1) {
    return as_column(std::move(array));
  }
  const ScalarType type = array.view.element.type;
  const at::Tensor values = [&] {
    const HiddenFromModes hidden;
    return array_to_tensor(std::move(array), type, locate, on_host());
  }();
  return {wrap_in_lists(Column::of_numbers(static_cast<const std::byte*>(values.const_data_ptr()),
                                           {type}, values.numel(), size_of(type)),
                        values.sizes()),
          hold_storage(values)};
}

py::object convert_dataset(const Dataset& dataset, FieldOptions& fields) {
  const bool has_samples = dataset.is_wrapped() && dataset.rows().count() > 0;
  if (const std::optional<Dataset> members = dataset.members();
      members && !fields.path().empty() && !fields.fields_named_inside().empty()) {
    return convert_fields(*members, fields);
  }
  if (Precedent* precedent = dataset.holds_objects() ? fields.precedent() : nullptr) {
    precedent->holds_objects = true;  // So that a batch of nulls is not taken for numbers.
  }
  // The options can make a row of a tuple or fields of a list, which the columns did not foresee.
  if (has_samples && (dataset.has_fields() ? classify(dataset.model()).kind == Kind::ListOrTuple &&
                                                 fields.categories()
                                           : fields.names_key_inside())) {
    return convert_samples(samples_of(dataset), fields);
  }
  if (dataset.has_fields()) {
    return convert_fields(dataset, fields);
  }
  try {
    return convert_rows(dataset, fields);
  } catch (const py::error_already_set& error) {
    if (!has_samples || !dataset.has_wrapped_column() || !error.matches(PyExc_ValueError)) {
      throw;
    }
  }
  // Nulls or uneven rows have no tensor. The samples decide whether that is an error, and which.
  return convert_samples(samples_of(dataset), fields);
}

py::list samples_of(const Dataset& dataset, bool keeps_digits) {
  if (!dataset.has_fields()) {
    if (dataset.is_wrapped()) {
      return dataset.wrapped_samples();
    }
    PickedRows picked = dataset.read();
    if (picked.array) {
      const ScalarType type = picked.array->view.element.type;
      return rows_of_tensor(
          array_to_tensor(std::move(*picked.array), type, locate_in_rows, on_host()));
    }
    return picked.column ? samples_of_column(dataset, std::move(*picked.column), keeps_digits)
                         : py::list(upcall::samples_of_taken(picked.taken));
  }
  require_stack();
  std::vector<py::list> columns;
  columns.reserve(dataset.field_count());
  for (int64_t i = 0; i < dataset.field_count(); ++i) {
    columns.push_back(samples_of(dataset.field(i), keeps_digits));
  }
  const Container common = container_of(dataset, dataset.model());
  KeyPath path;
  py::list samples;
  for (int64_t row = 0; row < dataset.rows().count(); ++row) {
    const auto field = [&](int64_t i) { return py::object(columns[i][row]); };
    const py::handle model = dataset.model_of_row(row);
    samples.append(model.is(dataset.model()) ? common.build(path, field)
                                             : container_of(dataset, model).build(path, field));
  }
  const py::handle gaps = dataset.gaps();
  return gaps.is_none()
             ? samples
             : py::list(upcall::with_gaps(samples, gaps, Dataset::indices_of(dataset.rows())));
}

}  // namespace tde
