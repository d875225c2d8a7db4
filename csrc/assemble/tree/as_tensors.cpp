#include "assemble/tree/as_tensors.h"

#include "assemble/batch/column_to_tensor.h"
#include "assemble/columns/to_list.h"
#include "assemble/nested/dense.h"
#include "assemble/nested/walk.h"
#include "assemble/tree/container.h"
#include "assemble/tree/leaf_kind.h"
#include "assemble/tree/table.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/numpy.h"

namespace tde {
namespace {

/// A number, a sequence of numbers or arrays, or a masked array. `source` is what was read of it.
py::object convert_numbers(py::handle data, FieldOptions& fields,
                           Interpretation* source = nullptr) {
  const auto locate = [&](IntArrayRef index) { return fields.where(index); };
  const py::handle given = fields.nulls();
  const FillValue nulls(is_text(given) ? Py_None : given, "nulls");
  WalkContext context(Rules::Exact, std::nullopt, locate);
  context.keeps_history = true;
  context.root_is_item = true;
  context.nulls = &nulls;
  context.advice_if_ragged = kAdviceForRaggedField;
  context.dtype.use_for_floats(fields.float_dtype());
  if (source != nullptr) {
    context.sources.remember(data, std::move(*source));
  }
  const DiscoveredShape found = discover_shape(context, data);
  const Placement placement = fields.place().from(found.device.value_or(default_tensor_device()));
  return wrap_tensor(placement.settle(assemble_dense(context, data, found.shape, placement)));
}

py::object with_text_for_none(py::handle list, py::handle text) {
  py::list filled;
  for (const py::handle item : list) {
    filled.append(item.is_none() ? text : item);
  }
  return filled;
}

py::object convert_list(py::handle list, FieldOptions& fields) {
  const LeafKind leaves = leaf_kind_of(list);
  const bool is_empty = PySequence_Fast_GET_SIZE(list.ptr()) == 0;
  if (leaves == LeafKind::Containers) {
    return Container::of(list, classify(list))->map(fields.path(), [&](py::handle child) {
      return convert_tree(child, fields);
    });
  }
  const bool has_fill = PyNumber_Check(fields.nulls().ptr()) != 0;
  const bool starts_with_none = !is_empty && PySequence_Fast_GET_ITEM(list.ptr(), 0) == Py_None;
  if (leaves == LeafKind::Objects ||
      (leaves == LeafKind::Nothing && starts_with_none && !has_fill)) {
    return is_text(fields.nulls()) ? with_text_for_none(list, fields.nulls()) : hold(list);
  }
  return convert_numbers(list, fields);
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
    return holds_numbers ? convert_numbers(object, fields) : hold(object);
  }
  if (traits.kind != Kind::Other && traits.kind != Kind::NdArray) {
    return convert_numbers(object, fields);
  }
  Interpretation source =
      interpret(object, traits, {.rules = Rules::Exact, .device = fields.place().device});
  if (source.view) {
    return fields.convert(std::move(*source.view));
  }
  if (source.items && PyList_CheckExact(source.items.ptr())) {
    return convert_list(source.items, fields);
  }
  return convert_numbers(object, fields, &source);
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

py::object convert_tree(py::handle node, FieldOptions& fields) {
  if (const py::handle function = fields.function()) {
    return fields.call(function, node);
  }
  const Traits traits = classify(node);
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
