#include "assemble/tree/as_tensors.h"

#include "assemble/batch/column_to_tensor.h"
#include "assemble/batch/subclasses.h"
#include "assemble/columns/to_list.h"
#include "assemble/nested/dense.h"
#include "assemble/nested/walk.h"
#include "assemble/tree/container.h"
#include "assemble/tree/dataset_tree.h"
#include "assemble/tree/field_function.h"
#include "assemble/tree/leaf_kind.h"
#include "assemble/tree/table.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

/// A number, a sequence of numbers or arrays, or a masked array. `source` is what was read of it,
/// if anything. `on_other` is called if the walk has met something but numbers, ndarrays and
/// tensors.
py::object convert_source(
    py::handle data, FieldOptions& fields, Interpretation* source,
    c10::function_ref<void()> on_other = [] {}) {
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  const py::handle given = fields.nulls();
  const FillValue nulls(is_text(given) ? Py_None : given, "nulls");
  Precedent* const precedent = fields.precedent();
  const auto convert = [&](bool stops_at_subclass) {
    WalkContext context(DtypeInference(std::nullopt), locate, nulls, precedent,
                        stops_at_subclass && source == nullptr);
    context.advice_if_ragged = kAdviceForRaggedField;
    context.dtype.use_for_floats(fields.float_dtype());
    if (source != nullptr) {
      context.sources.remember(data, std::move(*source));
    }
    const DiscoveredShape found = discover_batch_shape(context, data);
    if (fields.is_collator() && found.shape.size() <= 1) {
      context.dtype.keep_digits();  // Each number is a field of a sample.
    }
    const Placement placement = fields.place().from(found.device.value_or(default_tensor_device()));
    at::Tensor result = assemble_dense(context, data, found.shape, placement);
    if (context.sources.has_read_any()) {
      on_other();
    }
    return wrap_tensor(placement.settle(std::move(result)));
  };
  return keeping_class(data, !fields.float_dtype() && leaves_in_place(fields.place()), convert);
}

/// The result for a list of text or other objects: itself, with any fill that is text for its
/// nulls.
py::object pass_objects(py::handle list, FieldOptions& fields) {
  if (Precedent* precedent = fields.precedent();
      precedent != nullptr && !precedent->holds_objects) {
    precedent->holds_objects = leaf_kind_of(list) == LeafKind::Objects;
  }
  const py::handle fill = fields.nulls();
  if (!is_text(fill)) {
    return hold(list);
  }
  return upcall::with_text_for_nulls(list, fill);
}

py::object convert_list(py::handle list, FieldOptions& fields) {
  const LeafKind leaves = leaf_kind_of(list);
  if (leaves == LeafKind::Containers) {
    if (const py::object columns = fields_in_lists(list, fields)) {
      return convert_tree(columns, fields);
    }
    return Container::of(list, classify(list))->map(fields.path(), [&](py::handle child) {
      return convert_tree(child, fields);
    });
  }
  if (leaves == LeafKind::Nothing) {
    const Precedent* precedent = fields.precedent();
    const bool has_fill = PyNumber_Check(fields.nulls().ptr()) != 0;
    const auto nulls =
        std::count_if(list.begin(), list.end(), [](py::handle item) { return is_null(item); });
    if (precedent != nullptr && precedent->container && std::cmp_equal(nulls, py::len(list)) &&
        fields.has_nulls_within()) {
      const py::object blank = precedent->container;
      return Container::of(blank, classify(blank))->map(fields.path(), [&](py::handle) {
        return convert_tree(nones(nulls), fields);
      });
    }
    if (const py::object columns = fields_in_lists(list, fields)) {
      return convert_tree(columns, fields);
    }
    if ((precedent != nullptr && precedent->holds_objects) || (nulls > 0 && !has_fill)) {
      return pass_objects(list, fields);
    }
  }
  return convert_values(list, leaves, fields);
}

py::object convert_tensor(py::handle object, const FieldOptions& fields) {
  const at::Tensor& tensor = unpack_tensor(object);
  return wrap_tensor(fields.place()
                         .from(tensor.device())
                         .convert(tensor, fields.dtype_for(tensor.scalar_type()), /*copy=*/false));
}

py::object convert_sparse(py::handle matrix, const FieldOptions& fields) {
  py::object tensor;
  fields.naming_key([&] { tensor = upcall::to_sparse_tensor(matrix); });
  return convert_tensor(tensor, fields);
}

/// An object that is no container, and of no class that has a conversion of its own.
py::object convert_foreign(py::handle object, const Traits& traits, FieldOptions& fields) {
  static Imported sequence("collections.abc", "Sequence");
  if (!is_array_or_number(object, traits)) {
    if (traits.kind != Kind::Other || !traits.is_sequence ||
        !py::isinstance(object, sequence.get()) || py::len(object) == 0) {
      return hold(object);
    }
    const py::object first = object[py::int_(0)];
    const bool holds_numbers = leaf_kind_of(py::make_tuple(first), 1) == LeafKind::Numbers;
    return holds_numbers ? convert_source(object, fields, nullptr) : hold(object);
  }
  if (traits.kind != Kind::Other && traits.kind != Kind::NdArray) {
    return convert_source(object, fields, nullptr);
  }
  Interpretation source = interpret(
      object, traits,
      {.rules = Rules::Batch, .device = fields.place().device, .request = fields.request()});
  if (source.items && classify(source.items).kind == Kind::NdArray && !source.items.is(object)) {
    return convert_tree(source.items, fields);  // Its __array__ gave times, records or a mask.
  }
  if (source.view && !source.nulls) {
    return fields.convert(std::move(*source.view));
  }
  if (source.items && PyList_CheckExact(source.items.ptr())) {
    return convert_list(source.items, fields);
  }
  return convert_source(object, fields, &source);
}

py::object convert_leaf(py::handle leaf, const Traits& traits, FieldOptions& fields) {
  static PyObject* const to_list = intern("tolist");
  const bool is_categorical = bool(fields.categories());
  fields.nulls();  // Its key counts as met, whether or not it has any.
  if (!is_categorical) {
    if (ArrayView view;
        traits.kind == Kind::NdArray && !traits.library->has_mask && view_ndarray(leaf, view)) {
      return fields.convert(std::move(view));
    }
    if (traits.kind == Kind::Tensor) {
      return convert_tensor(leaf, fields);
    }
    if (PyList_Check(leaf.ptr())) {
      return convert_list(leaf, fields);
    }
    if (traits.library->is_sparse) {
      return convert_sparse(leaf, fields);
    }
  }
  if (traits.kind == Kind::Other || traits.kind == Kind::NdArray) {
    if (py::object converted = convert_columnar(leaf, traits, fields)) {
      return converted;
    }
  }
  if (is_categorical) {
    const py::object list_maker = optional_attribute(leaf, to_list);
    return convert_categories(list_maker ? list_maker() : hold(leaf), fields);
  }
  return convert_foreign(leaf, traits, fields);
}

}  // namespace

py::object convert_values(py::handle list, LeafKind kind, FieldOptions& fields) {
  const auto require_agreement = [&] {
    require_one_kind(list, kind, [&](IntArrayRef index) { return fields.where(index); });
  };
  if (kind == LeafKind::Objects) {
    require_agreement();
    return pass_objects(list, fields);
  }
  // A look at each number would take longer than converting it, so that waits for a reason.
  try {
    return convert_source(list, fields, nullptr, require_agreement);
  } catch (const py::error_already_set& error) {
    if (error.matches(PyExc_TypeError) || error.matches(PyExc_ValueError)) {
      require_agreement();
    }
    throw;
  }
}

py::object fields_in_lists(py::handle list, FieldOptions& fields) {
  const py::list named = fields.path().empty() ? py::list() : fields.fields_named_inside();
  if (named.empty()) {
    return {};
  }
  Precedent* const precedent = fields.precedent();
  const bool knows_keys =
      precedent != nullptr && precedent->container && PyDict_CheckExact(precedent->container.ptr());
  py::object columns = upcall::fields_of_rows(
      list, knows_keys ? precedent->container : py::object(py::tuple()), named);
  if (columns.is_none()) {
    return {};
  }
  if (precedent != nullptr) {
    precedent->container = Container::of(columns, classify(columns))->blank();
  }
  return columns;
}

py::object convert_tree(py::handle node, FieldOptions& fields) {
  if (const py::handle function = fields.function()) {
    return call_field_function(function, node, fields);
  }
  const Traits traits = classify(node);
  if (const std::optional<Dataset> dataset = Dataset::of(node, traits)) {
    // as_tensors() keeps a list of samples a list, even one that a wrapped dataset has given.
    const bool keeps_samples = PyList_Check(node.ptr()) && !fields.is_collator() &&
                               dataset->is_wrapped() && !dataset->has_wrapped_column();
    return keeps_samples ? convert_tree(samples_of(*dataset), fields)
                         : convert_dataset(*dataset, fields);
  }
  const bool may_be_branch = traits.kind == Kind::Other
                                 ? !PyList_Check(node.ptr())
                                 : PyTuple_CheckExact(node.ptr()) && !fields.categories();
  if (const std::optional<Container> container =
          may_be_branch ? Container::of(node, traits) : std::nullopt) {
    return container->map(fields.path(),
                          [&](py::handle child) { return convert_tree(child, fields); });
  }
  return convert_leaf(node, traits, fields);
}

py::object as_tensors(py::handle data, const TreeArguments& arguments) {
  FieldOptions fields(arguments, "data");
  py::object result = convert_tree(data, fields);
  fields.require_all_met();
  return result;
}

}  // namespace tde
