#include "assemble/tree/field_function.h"

#include "assemble/columns/categorical.h"
#include "assemble/columns/to_list.h"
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
py::object call_own_function(py::handle function, py::handle column, FieldOptions& fields) {
  try {
    return function(column);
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

  /// A fill that is text is replaced by its position.
  py::object encode(py::handle rows, py::object& nulls) {
    const py::list outer(py::make_tuple(rows));
    Dims index;
    gather(outer, index);
    if (is_text(nulls)) {
      values_.append(nulls);
    }
    const auto locate = [&](IntArrayRef at) {
      if (at.empty() || at[0] >= std::ssize(slots_)) {
        return fields_.where();
      }
      Dims whole = lists_[slots_[at[0]].first].second;
      whole.push_back(slots_[at[0]].second);
      return fields_.where(IntArrayRef(whole).slice(1));
    };
    const at::Tensor positions =
        assemble_categories(column_of_objects(values_).column, fields_.categories(), nulls, locate,
                            {.device = c10::kCPU});
    const auto* position = positions.const_data_ptr<int64_t>();
    for (const auto& [list, at] : slots_) {
      lists_[list].first[at] = py::int_(*position++);
    }
    if (is_text(nulls)) {
      nulls = py::int_(*position);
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
      const Columnar read = read_columnar(item, traits);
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

}  // namespace

bool is_batch_call(py::handle function) {
  return bool(own_nulls_of(function));
}

py::object call_field_function(py::handle function, py::handle column, FieldOptions& fields) {
  const py::object own_nulls = own_nulls_of(function);
  if (!own_nulls) {
    return fields.call([&] { return call_own_function(function, column, fields); });
  }
  const py::handle given = fields.nulls();
  py::object nulls = own_nulls.is_none() ? hold(given) : own_nulls;
  Precedent of_positions{.type = ScalarType::Long};
  Precedent* precedent = fields.precedent();
  py::object rows = hold(column);
  if (fields.categories()) {
    rows = RaggedCategories(fields).encode(column, nulls);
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
