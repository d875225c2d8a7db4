#include "assemble/tree/table.h"

#include <ranges>
#include "assemble/batch/column_to_tensor.h"
#include "assemble/batch/row_source.h"
#include "assemble/columns/categorical.h"
#include "assemble/columns/to_list.h"
#include "assemble/tree/as_tensors.h"
#include "assemble/tree/container.h"
#include "assemble/tree/leaf_kind.h"
#include "runtime/torch_python.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

py::dict convert_members(const py::list& members, FieldOptions& fields) {
  if (fields.categories()) {
    refuse_table_of_categories(fields);
  }
  py::dict result;
  for (const py::handle member : members) {
    const py::object name = member[py::int_(0)];
    if (result.contains(name)) {
      fail(PyExc_ValueError, "expected columns with distinct names in ", fields.where(),
           ", but found ", std::string(py::repr(name)), " twice; rename or drop one");
    }
    const auto inside = fields.path().enter(name);
    result[name] = convert_tree(py::object(member[py::int_(1)]), fields);
  }
  if (Precedent* precedent = fields.precedent(); precedent != nullptr && !precedent->container) {
    precedent->container = Container::of(result, classify(result))->blank();
  }
  return result;
}

/// Python objects that are all None have no type of their own, so a number to fill them gives one.
bool is_filled_with_numbers(const Column& leaf, py::handle nulls) {
  if (leaf.form != Column::Form::Objects || leaf.rows() == 0 || PyNumber_Check(nulls.ptr()) == 0 ||
      is_text(nulls)) {
    return false;
  }
  const Cursor rows = Cursor::over(leaf, 0);
  int64_t row = 0;
  while (row < rows.count && rows.is_null(row)) {
    ++row;
  }
  return row == rows.count;
}

py::object convert_plain_array(const Columnar& read, const Library& library, FieldOptions& fields) {
  if (fields.categories()) {
    return convert_column(column_of_array(read), fields);
  }
  const py::handle array = read.array;
  Refusal refusal;
  std::optional<ArrayView> view = read_ndarray(array, refusal).view;
  if (!view) {
    fail(PyExc_TypeError, "torch has no dtype for NumPy's ",
         std::string(py::str(array.attr("dtype"))), " at ", fields.where(),
         "; convert with .astype() first");
  }
  if (Precedent* precedent = fields.precedent()) {
    require_one_unit(precedent->time_unit, read.time_unit,
                     [&](IntArrayRef) { return fields.where(); });
    precedent->type = fields.dtype_for(view->element.type);
  }
  view->read_only = view->read_only || library.immutable;
  return fields.convert(std::move(*view));
}

}  // namespace

void refuse_table_of_categories(const FieldOptions& fields) {
  fail(PyExc_TypeError, "expected a column of values for the categories of ", fields.where(),
       ", but found a table or a struct; name one of its columns");
}

py::object convert_column(StoredColumn stored, FieldOptions& fields) {
  const py::handle nulls = fields.nulls();
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  const auto finish = [is_scalar = stored.is_scalar](const at::Tensor& result) {
    return wrap_tensor(is_scalar ? result.select(0, 0) : result);
  };
  if (fields.categories()) {
    return finish(assemble_categories(stored.column, fields.kept_categories(), nulls, locate,
                                      fields.place()));
  }
  Column& leaf = stored.column.leaf();
  Precedent* const precedent = fields.precedent();
  const bool held_objects = precedent != nullptr && precedent->holds_objects;
  if (!held_objects && is_filled_with_numbers(leaf, nulls)) {
    leaf.form = Column::Form::Nulls;
    leaf.element = {ScalarType::Double};
  }
  const FillValue fill(is_text(nulls) || !leaf.has_numbers() ? Py_None : nulls, "nulls");
  const bool stays_none = leaf.form == Column::Form::Nulls &&
                          (held_objects || (!fill.is_given() && !stored.column.has_lists()));
  if (!leaf.has_numbers() || stays_none) {
    const py::list rows = list_of_column(stored.column, nulls, locate);
    if (precedent != nullptr && !held_objects) {
      precedent->holds_objects = leaf_kind_of(rows) == LeafKind::Objects;
    }
    return stored.is_scalar ? py::object(rows[0]) : py::object(rows);
  }

  DtypeInference dtype(std::nullopt);
  dtype.use_for_floats(fields.float_dtype());
  if (fields.is_collator() && !stored.column.has_lists()) {
    dtype.keep_digits();  // Each number is a field of a sample.
  }
  const ScalarType type = type_of_leaf(leaf, dtype, fill, precedent);
  if (precedent != nullptr && leaf.form != Column::Form::Nulls) {
    require_one_unit(precedent->time_unit, leaf.time_unit, locate);
    precedent->type = type;
  }
  return finish(column_to_tensor(std::move(stored), type, fill.number(), locate, fields.place()));
}

py::object convert_columnar(py::handle object, const Traits& traits, FieldOptions& fields) {
  const ValueRequest request = fields.request();
  Columnar read;
  fields.naming_key([&] { read = read_columnar(object, traits, request); });
  if (read.members) {
    return convert_members(read.members, fields);
  }
  if (const Precedent* earlier =
          read.column && is_untyped(*read.column) ? fields.precedent() : nullptr;
      earlier != nullptr && !fields.categories() &&
      (earlier->type || earlier->holds_objects || earlier->container)) {
    return convert_tree(nones(read.column->column.rows()), fields);
  }
  if (read.column) {
    return convert_column(std::move(*read.column), fields);
  }
  if (read.array) {
    return convert_plain_array(read, *traits.library, fields);
  }
  if (read.rows) {
    return fields.categories() ? convert_categories(read.rows, fields)
                               : convert_tree(read.rows, fields);
  }
  return {};
}

py::object convert_categories(py::handle values, FieldOptions& fields) {
  Precedent* const precedent = fields.precedent();
  py::object rows = hold(values);
  if (precedent != nullptr && precedent->shape.size() > 1 && PyList_Check(values.ptr()) &&
      std::all_of(values.begin(), values.end(), is_null)) {
    rows = py::none();
    for (const int64_t extent : IntArrayRef(precedent->shape).slice(1) | std::views::reverse) {
      rows = py::list(py::make_tuple(rows)) * py::int_(extent);
    }
    rows = py::list(py::make_tuple(rows)) * py::int_(py::len(values));
  }
  py::object positions = convert_column(column_of_objects(rows), fields);
  if (precedent != nullptr) {
    precedent->shape = Dims(unpack_tensor(positions).sizes());
  }
  return positions;
}

}  // namespace tde
