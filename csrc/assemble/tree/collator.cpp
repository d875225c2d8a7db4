#include "assemble/tree/collator.h"

#include "assemble/tree/as_tensors.h"
#include "assemble/tree/container.h"
#include "assemble/tree/leaf_kind.h"
#include "core/memory/segment_pool.h"

namespace tde {
namespace {

/// Whether a list has items of different natures, as [image, label] has, or arrays of different
/// dtypes or ranks, so that it is not meant as a row.
bool is_record(py::handle list) {
  constexpr Py_ssize_t kMostFields = 32;
  if (!PyList_CheckExact(list.ptr()) || PyList_GET_SIZE(list.ptr()) > kMostFields) {
    return false;
  }
  bool has_number = false;
  bool has_array = false;
  bool has_other = false;
  py::object nature;
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list.ptr()); ++i) {
    const py::object item = hold(PyList_GET_ITEM(list.ptr(), i));
    const Traits traits = classify(item);
    if (item.is_none()) {
      continue;
    }
    if (!is_array_or_number(item, traits)) {
      has_other = true;
    } else if ((traits.kind >= Kind::Bool && traits.kind <= Kind::NumPyScalar) ||
               py::int_(0).equal(py::getattr(item, "ndim", py::none()))) {
      has_number = true;
    } else {
      has_array = true;
      py::object own = py::make_tuple(py::getattr(item, "dtype", py::none()),
                                      py::getattr(item, "ndim", py::none()));
      if (nature && !nature.equal(own)) {
        return true;
      }
      nature = std::move(own);
    }
  }
  return int{has_number} + int{has_array} + int{has_other} > 1;
}

[[noreturn]] void refuse_unlike(const Container& model, py::handle first, py::handle sample,
                                const std::string& where) {
  const std::optional<Container> found = Container::of(sample, classify(sample));
  const auto describe = [](const Container& container) {
    py::list keys;
    for (int64_t i = 0; i < container.size(); ++i) {
      keys.append(container.key(i));
    }
    return container.has_keys() ? " with the keys " + std::string(py::repr(keys))
                                : c10::str(" of ", container.size(), " items");
  };
  fail(PyExc_ValueError, "expected ", type_name(first), describe(model), " at ", where,
       ", as in the other samples, but found ",
       sample.is_none() ? "None" : c10::str(type_name(sample), found ? describe(*found) : ""),
       "; a function in fields takes samples that differ");
}

/// `samples` is a list of what each sample has at the key that `fields` has reached.
py::object convert_samples(py::handle samples, FieldOptions& fields) {
  PyObject* const* items = PySequence_Fast_ITEMS(samples.ptr());
  PyObject* const* end = items + PySequence_Fast_GET_SIZE(samples.ptr());
  PyObject* const* present =
      std::find_if(items, end, [](PyObject* item) { return item != Py_None; });
  const py::object first = present == end ? py::none() : hold(*present);
  const Traits traits = classify(first);
  const bool is_converted_whole =
      fields.function() || (traits.kind == Kind::ListOrTuple && fields.categories()) ||
      (PyList_Check(first.ptr()) && !fields.names_key_inside() && !is_record(first) &&
       leaf_kind_of(samples) != LeafKind::Containers);
  const std::optional<Container> model =
      is_converted_whole ? std::nullopt : Container::of(first, traits);
  if (!model) {
    return convert_tree(samples, fields);
  }

  const py::tuple all(hold(samples));
  py::list indexable;
  for (int64_t i = 0; i < std::ssize(all); ++i) {
    const py::handle sample = PyTuple_GET_ITEM(all.ptr(), i);
    if (model->has_keys() && PyDict_CheckExact(sample.ptr()) &&
        PyDict_GET_SIZE(sample.ptr()) == model->size()) {
      indexable.append(sample);
      continue;
    }
    std::optional<Container> container = Container::of(sample, classify(sample));
    if (!container || !container->is_like(*model)) {
      refuse_unlike(*model, first, sample, fields.where(i));
    }
    indexable.append(model->has_keys() ? sample : container->children());
  }
  const py::tuple rows(indexable);
  std::vector<py::object> columns;
  for (int64_t field = 0; field < model->size(); ++field) {
    columns.push_back(column_of_samples(rows,
                                        model->has_keys() ? model->key(field) : py::int_(field),
                                        [&](int64_t i) { return fields.where(i); }));
  }
  return model->build(fields.path(),
                      [&](int64_t field) { return convert_samples(columns[field], fields); });
}

py::object convert_batch(py::handle batch, FieldOptions& fields) {
  const Traits traits = classify(batch);
  const bool is_columns = traits.kind != Kind::ListOrTuple && !PyList_Check(batch.ptr()) &&
                          (traits.is_table || is_array_or_number(batch, traits) ||
                           !traits.is_sequence || Container::of(batch, traits));
  if (is_columns) {
    return convert_tree(batch, fields);
  }
  const py::object samples = steal_or_throw(PySequence_List(batch.ptr()));
  if (PyList_GET_SIZE(samples.ptr()) == 0) {
    fail(PyExc_ValueError, "expected at least one sample in the batch");
  }
  return convert_samples(samples, fields);
}

}  // namespace

py::object collate_batch(py::handle batch, const TreeArguments& arguments, bool is_for_parent) {
  using Memory = Placement::Memory;
  const BatchMemory memory(!is_for_parent          ? arguments.place.memory()
                           : can_send_references() ? Memory::Segment
                                                   : Memory::Shared);
  FieldOptions fields(arguments, "batch");
  py::object result = convert_batch(batch, fields);
  fields.require_all_met();
  if (is_for_parent) {
    age_segments();
  }
  return result;
}

}  // namespace tde
