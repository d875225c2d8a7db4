#include "assemble/tree/sample_fields.h"

namespace tde {
namespace {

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

/// Gives every dict of `rows` each key that `nulls` names and that this or an earlier batch has
/// had, and adds those to `all`. A sample's own dict is copied before it is changed.
void fill_optional_keys(const py::list& optional, const py::list& rows, const py::dict& all,
                        FieldOptions& fields) {
  for (const py::handle key : optional) {
    const auto has_key = [&](py::handle row) {
      return !row.is_none() && PyDict_Contains(row.ptr(), key.ptr()) > 0;
    };
    if (const auto inside = fields.path().enter(key);
        std::none_of(rows.begin(), rows.end(), has_key) && !fields.is_expected()) {
      continue;
    }
    all[key] = py::none();
    for (size_t i = 0; i < rows.size(); ++i) {
      if (py::object row = rows[i]; !row.is_none() && !has_key(row)) {
        // The list and `row` are the only holders of a copy that was made for an earlier key.
        row = Py_REFCNT(row.ptr()) == 2 ? row : steal_or_throw(PyDict_Copy(row.ptr()));
        row[key] = py::none();
        rows[i] = row;
      }
    }
  }
}

}  // namespace

py::object gather_fields(const py::list& samples, py::handle first, FieldOptions& fields,
                         c10::function_ref<py::object(py::handle)> convert) {
  Container model = *Container::of(first, classify(first));
  const py::list optional = model.has_keys() ? fields.optional_keys() : py::list();
  const py::list rows = steal_or_throw(PySequence_List(samples.ptr()));
  bool have_one_class = true;
  bool has_null = false;
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    const py::handle sample = PyList_GET_ITEM(samples.ptr(), i);
    const bool has_same_class = Py_TYPE(sample.ptr()) == Py_TYPE(first.ptr());
    if (sample.is_none() && fields.has_nulls_within()) {
      has_null = true;
      continue;
    }
    have_one_class &= has_same_class;
    if (model.has_keys() && PyDict_CheckExact(sample.ptr()) &&
        (PyDict_GET_SIZE(sample.ptr()) == model.size() || !optional.empty())) {
      continue;
    }
    const std::optional<Container> own = Container::of(sample, classify(sample));
    if (!own || !(own->is_like(model) || (own->has_keys() && !optional.empty())) ||
        !(has_same_class || model.has_keys())) {
      refuse_unlike(model, first, sample, fields.where(i));
    }
    rows[i] = model.has_keys() ? py::object(own->items()) : own->children();
  }

  const py::object all = model.has_keys() && (has_null || !have_one_class || !optional.empty())
                             ? model.items()
                             : py::object();
  if (all) {
    fill_optional_keys(optional, rows, all, fields);
    model = model.with_keys(all, have_one_class);
  }
  for (int64_t i = 0; (all || has_null) && i < std::ssize(samples); ++i) {
    if (const py::object row = rows[i]; row.is_none()) {
      rows[i] = all ? py::type::of(all).attr("fromkeys")(all) : py::tuple(nones(model.size()));
    } else if (std::cmp_not_equal(py::len(row), model.size())) {
      refuse_unlike(model, first, py::object(samples[i]), fields.where(i));
    }
  }

  const py::tuple indexable(rows);
  std::vector<py::object> columns;
  columns.reserve(model.size());
  for (int64_t field = 0; field < model.size(); ++field) {
    columns.push_back(column_of_samples(indexable,
                                        model.has_keys() ? model.key(field) : py::int_(field),
                                        [&](int64_t i) { return fields.where(i); }));
  }
  if (Precedent* precedent = fields.precedent(); precedent != nullptr && !precedent->container) {
    precedent->container = model.blank();
  }
  return model.build(
      fields.path(), [&](int64_t field) { return convert(columns[field]); }, samples);
}

}  // namespace tde
