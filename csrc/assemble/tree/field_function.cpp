#include "assemble/tree/field_function.h"

#include "assemble/columns/categorical.h"
#include "assemble/columns/to_list.h"
#include "assemble/tree/collator.h"
#include "assemble/tree/dataset_tree.h"
#include "assemble/tree/table.h"
#include "runtime/upcalls.h"
#include "sources/columnar.h"
#include "sources/libraries.h"

namespace tde {
namespace {

/// The `nulls` that a batch call has in its partial, or None. Null if it is some other function.
py::object own_nulls_of(py::handle function) {
  static Imported partial("functools", "partial");
  const bool is_partial = py::type::handle_of(function).is(partial.get());
  const py::object inner = is_partial ? py::object(function.attr("func")) : hold(function);
  if (!inner.is(upcall::pad.get()) && !inner.is(upcall::stack.get()) &&
      !inner.is(upcall::pack.get())) {
    return {};
  }
  return is_partial ? function.attr("keywords").attr("get")("nulls") : py::none();
}

/// The advice to give `nulls` would puzzle a caller who has, to the outer call.
py::object call_own_function(py::handle function, py::handle column, bool is_wrapped,
                             FieldOptions& fields) {
  try {
    return is_wrapped ? upcall::call_with_samples(function, column) : function(column);
  } catch (py::error_already_set& error) {
    const std::string message =
        error.matches(PyExc_ValueError) ? std::string(py::str(error.value())) : "";
    const size_t advice = message.find("; give nulls=");
    if (advice == std::string::npos || fields.nulls().is_none()) {
      throw;
    }
    raise_message(PyExc_ValueError,
                  message.substr(0, advice) +
                      "; the outer call's nulls reaches only stack, pad or pack, bare or in a "
                      "partial, so fill it inside this function",
                  &error);
  }
}

/// Ragged rows of categorical values, as nested lists of their positions. Nulls stay None.
class RaggedCategories {
 public:
  explicit RaggedCategories(FieldOptions& fields) : fields_(fields) {}

  py::object encode(py::handle rows, py::handle nulls) {
    const py::list outer(py::make_tuple(rows));
    Dims index;
    gather(outer, index);
    const auto locate = [&](IntArrayRef at) {
      if (at.empty()) {
        return fields_.where();
      }
      Dims whole = lists_[slots_[at[0]].first].second;
      whole.push_back(slots_[at[0]].second);
      return fields_.where(IntArrayRef(whole).slice(1));
    };
    const at::Tensor positions =
        assemble_categories(column_of_objects(values_).column, fields_.kept_categories(), nulls,
                            locate, {.device = c10::kCPU});
    const auto* position = positions.const_data_ptr<int64_t>();
    for (const auto& [list, at] : slots_) {
      lists_[list].first[at] = py::int_(*position++);
    }
    return outer[0];
  }

 private:
  /// A new list of the items of a row, or else the value that `item` is.
  py::object opened(py::handle item, int64_t depth) const {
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
        const py::list rows = list_of_column(read.column->column, Py_None,
                                             [&](IntArrayRef) { return fields_.where(); });
        return read.column->is_scalar ? py::object(rows[0]) : py::object(rows);
      }
      if (read.rows || read.array) {
        return read.rows ? read.rows : read.array.attr(to_list)();
      }
    }
    const py::object list_maker = is_text(item) ? py::object() : optional_attribute(item, to_list);
    return list_maker ? list_maker() : hold(item);
  }

  void gather(const py::list& list, Dims& index) {
    if (std::ssize(index) > kMaxDims) {
      fail(PyExc_ValueError, "the lists of ", fields_.where(),
           " are nested too deeply, or have a cycle");
    }
    require_stack();
    const size_t own = lists_.size();
    lists_.emplace_back(list, index);
    for (int64_t at = 0; at < std::ssize(list); ++at) {
      const py::object item = opened(py::object(list[at]), std::ssize(index));
      list[at] = is_null(item) ? py::none() : item;
      if (PyList_Check(item.ptr())) {
        index.push_back(at);
        gather(item, index);
        index.pop_back();
      } else if (!is_null(item)) {
        slots_.emplace_back(own, at);
        values_.append(item);
      }
    }
    check_signals();
  }

  FieldOptions& fields_;
  std::vector<std::pair<py::list, Dims>> lists_;  ///< Each with its index in the whole.
  py::list values_;
  std::vector<std::pair<size_t, int64_t>> slots_;  ///< The list and position of each value.
};

/// The rows with positions for their values, in a form that the batch calls take.
py::object encode_rows(py::handle column, py::handle nulls, FieldOptions& fields) {
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  const Traits traits = classify(column);
  std::optional<OwnedColumn> stored;
  if (const std::optional<Dataset> dataset = Dataset::of(column, traits)) {
    if (dataset->has_fields() && dataset->is_wrapped()) {
      return encode_rows(samples_of(*dataset), nulls, fields);
    }
    if (dataset->has_fields()) {
      refuse_table_of_categories(fields);
    }
    PickedRows picked = dataset->read(fields.request(), locate);
    if (picked.taken) {
      return encode_rows(picked.taken, nulls, fields);
    }
    stored = picked.array ? column_of_picks(std::move(*picked.array), locate)
                          : std::move(*picked.column);
  } else if (traits.kind == Kind::Other && !PyList_Check(column.ptr())) {
    Columnar read = read_columnar(column, traits);
    if (read.members) {
      refuse_table_of_categories(fields);
    }
    if (read.column && !read.column->is_scalar) {
      stored = std::move(*read.column);
    }
  }
  if (!stored) {
    return RaggedCategories(fields).encode(column, nulls);
  }
  const Column::Form form = stored->column.leaf().form;
  if (form == Column::Form::Objects || form == Column::Form::Nulls) {  // Its rank may not show.
    return RaggedCategories(fields).encode(list_of_column(stored->column, Py_None, locate), nulls);
  }
  return Dataset::of_column(
             encode_categories(stored->column, fields.kept_categories(), nulls, locate), Py_None)
      .wrap();
}

py::object position_of_fill(py::handle text, FieldOptions& fields) {
  const at::Tensor position =
      assemble_categories(column_of_objects(text).column, fields.kept_categories(), Py_None,
                          [&](IntArrayRef) { return fields.where(); }, {.device = c10::kCPU});
  return py::int_(*position.const_data_ptr<int64_t>());
}

}  // namespace

bool is_batch_call(py::handle function) {
  return bool(own_nulls_of(function));
}

py::object call_field_function(py::handle function, py::handle column, FieldOptions& fields) {
  const Traits traits = classify(column);
  const std::optional<Dataset> dataset = traits.library->is_dataset && !PyList_Check(column.ptr())
                                             ? Dataset::of(column, traits)
                                             : std::nullopt;
  const bool is_wrapped = dataset && dataset->is_wrapped();
  if (is_wrapped && !dataset->has_fields() &&
      (!dataset->has_wrapped_column() ||
       (fields.categories() && dataset->read(fields.request()).taken))) {
    return convert_samples(samples_of(*dataset), fields);
  }
  const py::object own_nulls = own_nulls_of(function);
  if (!own_nulls) {
    return fields.call([&] { return call_own_function(function, column, is_wrapped, fields); });
  }
  const py::handle given = fields.nulls();
  py::object nulls = own_nulls.is_none() ? hold(given) : own_nulls;
  Precedent of_positions{.type = ScalarType::Long};
  Precedent* precedent = fields.precedent();
  py::object rows = hold(column);
  if (fields.categories()) {
    rows = encode_rows(column, nulls, fields);
    nulls = is_text(nulls) ? position_of_fill(nulls, fields) : nulls;
    precedent = precedent != nullptr ? precedent : &of_positions;
    precedent->type = precedent->type.value_or(ScalarType::Long);
  }
  const bool passes_nulls = !nulls.is_none() && !is_text(nulls);
  return fields.call([&] {
    const Precedent::Offer offer(precedent);
    return passes_nulls ? function(rows, py::arg("nulls") = nulls) : function(rows);
  });
}

}  // namespace tde
