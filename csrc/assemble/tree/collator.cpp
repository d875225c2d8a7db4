#include "assemble/tree/collator.h"

#include "assemble/tree/as_tensors.h"
#include "assemble/tree/container.h"
#include "assemble/tree/dataset_tree.h"
#include "assemble/tree/field_function.h"
#include "assemble/tree/leaf_kind.h"
#include "assemble/tree/record.h"
#include "assemble/tree/sample_fields.h"
#include "sources/dataset/dataset.h"

namespace tde {
namespace {

/// Makes each sample that is a table a dict, and each that is a column of objects a list.
void unwrap_all(const py::list& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    const py::handle sample = PyList_GET_ITEM(samples.ptr(), i);
    if (PyUnicode_CheckExact(sample.ptr()) || PyDict_CheckExact(sample.ptr()) ||
        PyTuple_CheckExact(sample.ptr()) || PyList_CheckExact(sample.ptr())) {
      continue;
    }
    const Traits traits = classify(sample);
    if (const py::object inside =
            traits.library->is_null ? py::none() : unwrapped(sample, traits)) {
      samples[i] = inside;
    }
  }
}

/// Makes a dict of each pandas Series, if the caller names keys inside it, as for a table's row.
void open_labelled(const py::list& samples, FieldOptions& fields) {
  if (samples.empty() || PyDict_CheckExact(PyList_GET_ITEM(samples.ptr(), 0)) ||
      !fields.names_key_inside() || fields.fields_named_inside().empty()) {
    return;
  }
  for (size_t i = 0; i < samples.size(); ++i) {
    const py::object sample = samples[i];
    if (const Traits traits = classify(sample); traits.library->by_position != nullptr &&
                                                !traits.is_table && py::hasattr(sample, "items")) {
      const py::dict row(sample.attr("items")());
      for (const auto [key, value] : row) {
        if (is_nan(value)) {
          if (const auto inside = fields.path().enter(key); fields.request().fills_nulls) {
            row[key] = py::none();
          }
        }
      }
      samples[i] = row;
    }
  }
}

constexpr int64_t kNoValue = INT64_MAX;

/// The position of the first item that is not a null, in a sample that is a list.
int64_t first_value_in(py::handle sample) {
  for (int64_t i = 0; PyList_Check(sample.ptr()) && i < PyList_GET_SIZE(sample.ptr()); ++i) {
    if (kind_of_item(hold(PyList_GET_ITEM(sample.ptr(), i)), 1) != LeafKind::Nothing) {
      return i;
    }
  }
  return kNoValue;
}

/// The list that has a value soonest, so that a null takes its role from the other samples.
py::handle soonest_list(const py::list& samples) {
  std::pair<int64_t, py::handle> soonest{kNoValue, {}};
  for (auto each = samples.begin(); each != samples.end() && soonest.first > 0; ++each) {
    if (const int64_t at = first_value_in(*each); at < soonest.first) {
      soonest = {at, *each};
    }
  }
  return soonest.second;
}

/// pandas has NaN for a missing string, list or dict. Makes each None if the other samples, or else
/// earlier batches, have such things.
void mark_missing(const py::list& samples, const Precedent* precedent) {
  if (std::none_of(samples.begin(), samples.end(), is_nan)) {
    return;
  }
  const auto present = std::find_if_not(samples.begin(), samples.end(), is_null_among_text);
  const bool are_numbers =
      present == samples.end()
          ? precedent == nullptr ||
                !(precedent->holds_objects || precedent->container || precedent->shape.size() > 1)
          : kind_of_item(*present) == LeafKind::Numbers &&
                (!py::hasattr(*present, "__len__") ||
                 py::int_(0).equal(py::getattr(*present, "ndim", py::none())));
  for (size_t i = 0; !are_numbers && i < samples.size(); ++i) {
    if (is_nan(PyList_GET_ITEM(samples.ptr(), i))) {
      samples[i] = py::none();
    }
  }
}

/// The kind of the first sample that has one.
LeafKind kind_of_samples(const py::list& samples) {
  const auto present = std::find_if_not(samples.begin(), samples.end(), is_null);
  const py::handle list = present != samples.end() && PyList_Check((*present).ptr())
                              ? soonest_list(samples)
                              : py::handle();
  return list ? kind_of_item(list) : leaf_kind_of(samples);
}

/// Raises TypeError if a sample has a container as soon as the others have text or other objects.
void require_no_containers(const py::list& samples, FieldOptions& fields) {
  const py::handle soonest = PyList_Check(PyList_GET_ITEM(samples.ptr(), 0)) || samples[0].is_none()
                                 ? soonest_list(samples)
                                 : py::handle();
  const int64_t first_value = soonest ? first_value_in(soonest) : kNoValue;
  for (int64_t i = 0; soonest && i < std::ssize(samples); ++i) {
    const py::object sample = samples[i];
    if (first_value_in(sample) == first_value && kind_of_item(sample) == LeafKind::Containers) {
      fail(PyExc_TypeError, "expected text or other objects at ", fields.where(i),
           ", as in the other samples, but found ", brief_repr(sample),
           "; a function in fields takes samples that differ");
    }
  }
}

/// Makes a plain list of each sample that is itself the batch of a Dataset.
void read_batches(const py::list& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    const py::handle sample = PyList_GET_ITEM(samples.ptr(), i);
    if (PyList_Check(sample.ptr()) && !PyList_CheckExact(sample.ptr()) &&
        classify(hold(sample)).library->is_dataset) {
      samples[i] = steal_or_throw(PySequence_List(py::object(samples[i]).ptr()));
    }
  }
}

/// The sample whose fields the batch is to have. Null if the samples are converted whole.
py::object model_of(const py::list& samples, LeafKind kind, const Precedent* precedent,
                    FieldOptions& fields) {
  py::object model;
  for (const py::handle sample : samples) {
    if (sample.is_none() || (model && Py_TYPE(sample.ptr()) == Py_TYPE(model.ptr()))) {
      continue;
    }
    if (PyList_Check(sample.ptr()) || !model) {
      model = model && PyList_Check(model.ptr()) ? model : hold(sample);
    }
    const Traits traits = classify(sample);
    const bool is_row =
        PyList_Check(sample.ptr()) || (traits.kind == Kind::ListOrTuple && fields.categories());
    if (!is_row && (PyDict_CheckExact(sample.ptr()) || traits.kind == Kind::ListOrTuple ||
                    Container::of(sample, traits))) {
      return hold(sample);
    }
  }
  const bool has_fields = model && PyList_Check(model.ptr()) && !fields.categories() &&
                          (fields.names_key_inside() || kind == LeafKind::Containers ||
                           are_records(samples, precedent));
  return has_fields ? model : py::object();
}

py::object convert_batch(py::handle batch, FieldOptions& fields) {
  const Traits traits = classify(batch);
  if (const std::optional<Dataset> dataset = Dataset::of(batch, traits)) {
    return fields.function() ? convert_tree(dataset->wrap(), fields)
                             : convert_dataset(*dataset, fields);
  }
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

py::object convert_samples(py::handle column, FieldOptions& fields) {
  const py::list samples(hold(column));
  const py::handle function = fields.function();
  const Precedent* precedent = fields.precedent();
  if (!function || is_batch_call(function)) {
    mark_missing(samples, precedent);
  }
  if (function) {
    return call_field_function(function, samples, fields);
  }
  const auto convert = [&](py::handle inner) { return convert_samples(inner, fields); };
  read_batches(samples);
  open_labelled(samples, fields);
  const LeafKind kind = kind_of_samples(samples);
  if (kind != LeafKind::Numbers) {
    unwrap_all(samples);
  }
  const bool may_be_structs = kind == LeafKind::Containers || kind == LeafKind::Nothing;
  const auto is_list = [](py::handle sample) { return PyList_Check(sample.ptr()) != 0; };
  if (may_be_structs && std::any_of(samples.begin(), samples.end(), is_list)) {
    if (const py::object columns = fields_in_lists(samples, fields)) {
      return Container::of(columns, classify(columns))->map(fields.path(), convert);
    }
  }
  if (const py::object model = model_of(samples, kind, precedent, fields)) {
    return gather_fields(samples, model, fields, convert);
  }
  if (fields.categories() || (kind != LeafKind::Numbers && kind != LeafKind::Objects)) {
    return convert_tree(samples, fields);
  }
  if (kind == LeafKind::Objects) {
    require_no_containers(samples, fields);
  }
  return convert_values(samples, kind, fields);
}

py::object collate_batch(py::handle batch, const TreeArguments& arguments) {
  const BatchMemory memory(arguments.place.memory());
  FieldOptions fields(arguments, "batch");
  py::object result = convert_batch(batch, fields);
  fields.require_all_met();
  return result;
}

}  // namespace tde
