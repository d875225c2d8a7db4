#include "assemble/columns/vocabulary.h"

#include "assemble/columns/to_list.h"
#include "copy/engine.h"
#include "core/columns/decoder.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

using Key = ValueTable::Key;
constexpr Key kNoKey{};
constexpr const char* kVocabularyName = "torch_dlpack_ext.vocabulary";

bool compares_as(PyObject* object, PyTypeObject& base) {
  const PyTypeObject* type = Py_TYPE(object);
  return type == &base || (PyType_IsSubtype(Py_TYPE(object), &base) != 0 &&
                           type->tp_richcompare == base.tp_richcompare);
}

Key key_of_text(PyObject* text) {
  Py_ssize_t size = 0;
  const char* bytes = PyUnicode_AsUTF8AndSize(text, &size);
  if (bytes == nullptr) {  // It has a lone surrogate.
    PyErr_Clear();
    return kNoKey;
  }
  return ValueTable::key_of({bytes, static_cast<size_t>(size)}, ValueTable::kText);
}

Key key_of_bytes(PyObject* bytes) {
  return ValueTable::key_of(
      {PyBytes_AS_STRING(bytes), static_cast<size_t>(PyBytes_GET_SIZE(bytes))}, ValueTable::kBytes);
}

Key key_of_int(PyObject* number) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(number, &overflow);
  if (overflow <= 0) {
    return overflow == 0 ? ValueTable::key_of(value) : kNoKey;
  }
  const uint64_t large = PyLong_AsUnsignedLongLong(number);
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return kNoKey;
  }
  return ValueTable::key_of(large);
}

/// Calls `visit(Number{})` with a type that holds every value of a real `type`.
template <class Visitor>
auto visit_widest(ScalarType type, Visitor visit) {
  return c10::isFloatingType(type)    ? visit(double{})
         : type == ScalarType::UInt64 ? visit(uint64_t{})
                                      : visit(int64_t{});
}

bool is_real(ScalarType type) {
  return is_number_type(type) && !c10::isComplexType(type);
}

[[gnu::noinline]] Key key_of_other(PyObject* object) {
  if (compares_as(object, PyLong_Type)) {
    return key_of_int(object);
  }
  if (compares_as(object, PyFloat_Type)) {
    return ValueTable::key_of(PyFloat_AS_DOUBLE(object));
  }
  const Traits traits = classify(object);
  const bool is_numpys =
      traits.agrees;  // Its strings have a comparison of their own, to no effect.
  if (PyUnicode_Check(object) && (is_numpys || compares_as(object, PyUnicode_Type))) {
    return key_of_text(object);
  }
  if (PyBytes_Check(object) && (is_numpys || compares_as(object, PyBytes_Type))) {
    return key_of_bytes(object);
  }
  if (traits.kind != Kind::NumPyScalar || !is_real(traits.scalar_type)) {
    return kNoKey;
  }
  return visit_widest(traits.scalar_type, [&]<class Number>(Number) {
    return ValueTable::key_of(
        copy::read_element<Number>({numpy_scalar_data(object), {}, {traits.scalar_type}}));
  });
}

/// kNoKey for an object whose equality only Python knows.
[[gnu::always_inline]] inline Key key_of_object(PyObject* object) {
  if (PyUnicode_CheckExact(object) && PyUnicode_IS_COMPACT_ASCII(object)) {
    return ValueTable::key_of({static_cast<const char*>(PyUnicode_DATA(object)),
                               static_cast<size_t>(PyUnicode_GET_LENGTH(object))},
                              ValueTable::kText);
  }
  int64_t number = 0;
  return PyLong_CheckExact(object) && compat::read_small_int(object, number)
             ? ValueTable::key_of(number)
             : key_of_other(object);
}

/// The bytes of a string that is not null, and how many may be read from their start.
[[gnu::always_inline]] inline std::pair<std::string_view, size_t> string_at(const Column& leaf,
                                                                            size_t chunk,
                                                                            int64_t row) {
  const Chunk& stored = leaf.chunks[chunk];
  const auto by_offsets = [&]<class Offset>(Offset) -> std::pair<std::string_view, size_t> {
    const auto offset = [&](int64_t at) { return load<Offset>(stored.data + at * sizeof(Offset)); };
    const auto* heap = reinterpret_cast<const char*>(leaf.heaps[chunk].front());
    return {{heap + offset(row), static_cast<size_t>(offset(row + 1) - offset(row))},
            static_cast<size_t>(offset(stored.length) - offset(row))};
  };
  if (leaf.form == Column::Form::Strings) {
    return leaf.stride == 4 ? by_offsets(int32_t{}) : by_offsets(int64_t{});
  }
  const auto* view = reinterpret_cast<const char*>(stored.data) + row * leaf.stride;
  if (leaf.form == Column::Form::StringViews) {
    if (const auto size = load<int32_t>(view); size <= StringView::kLongestInline) {
      return {{view + sizeof(size), static_cast<size_t>(size)},
              (stored.length - row) * sizeof(StringView) - sizeof(size)};
    }
  }
  return {Cursor{&leaf, chunk, row, 1}.bytes(row), 0};
}

/// `positions` is a dict, or null. A value that cannot be hashed is not in it.
std::optional<int64_t> position_in(py::handle positions, py::handle value) {
  const py::object held = hold(positions);
  if (PyObject* found = held ? PyDict_GetItemWithError(held.ptr(), value.ptr()) : nullptr) {
    return PyLong_AsLongLong(found);
  }
  if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_TypeError) == 0) {
    throw py::error_already_set();
  }
  PyErr_Clear();
  return std::nullopt;
}

py::tuple tuple_of_values(py::handle values, c10::function_ref<std::string()> name) {
  if (PyAnySet_Check(values.ptr()) || is_mapping(values) || is_text(values)) {
    fail(PyExc_TypeError, "expected the categories of ", name(),
         " to be a list of values, in order, but found ", type_name(values));
  }
  // NumPy's tolist() would make bare ints of its finest times.
  const Kind kind = classify(values).kind;
  const bool is_its_own_list =
      kind == Kind::ListOrTuple ||
      (kind == Kind::NdArray && (kind_of_ndarray(values) == 'M' || kind_of_ndarray(values) == 'm'));
  const py::object listed = is_its_own_list                    ? hold(values)
                            : py::hasattr(values, "to_pylist") ? values.attr("to_pylist")()
                            : py::hasattr(values, "tolist")    ? values.attr("tolist")()
                                                               : hold(values);
  if (py::len_hint(listed) >= ValueTable::kLimit) {
    fail(PyExc_ValueError, "expected fewer than ", ValueTable::kLimit, " categories for ", name());
  }
  return steal_or_throw(PySequence_Tuple(listed.ptr()));
}

}  // namespace

py::object Vocabulary::prepare(py::handle values, std::optional<int64_t> unknown,
                               c10::function_ref<std::string()> name) {
  Vocabulary vocabulary(tuple_of_values(values, name), unknown);
  if (const py::handle repeated = vocabulary.add_values()) {
    fail(PyExc_ValueError, "expected distinct categories for ", name(), ", but found ",
         brief_repr(repeated), " twice");
  }
  return capsule_of(std::move(vocabulary), kVocabularyName);
}

const Vocabulary& Vocabulary::inside(py::handle capsule) {
  return inside_capsule<Vocabulary>(capsule, kVocabularyName);
}

py::handle Vocabulary::add_values() {
  PyObject* const* const entries = PySequence_Fast_ITEMS(values_.ptr());
  std::array<Key, Cursor::kRowsFoundAtOnce> keys;
  for (int64_t first = 0; first < size(); first += std::ssize(keys), check_signals()) {
    const int64_t count = std::min(std::ssize(keys), size() - first);
    for (int64_t i = 0; i < count; ++i) {
      table_.prefetch(table_.start_of(keys[i] = key_of_object(entries[first + i])));
    }
    for (int64_t i = 0; i < count; ++i) {
      has_only_keys_ &= keys[i].tag != 0;
      if (keys[i].tag != 0 && !table_.add(keys[i], static_cast<int32_t>(first + i))) {
        return entries[first + i];
      }
    }
  }
  return has_only_keys_ ? py::handle() : make_dict();
}

py::handle Vocabulary::make_dict() const {
  const py::dict positions;
  for (int64_t position = 0; position < size(); ++position) {
    const py::handle entry = PyTuple_GET_ITEM(values_.ptr(), position);
    positions[key_of_object(entry.ptr()).tag != 0 ? hold(entry) : upcall::held_value(entry)] =
        position;
    if (std::ssize(positions) <= position) {
      return entry;
    }
  }
  dict_ = positions;
  return {};
}

std::optional<int64_t> Vocabulary::find(py::handle value) const {
  const Key key = key_of_object(value.ptr());
  if (const int64_t position = table_.find(key, table_.start_of(key)); position >= 0) {
    return position;
  }
  if (has_only_keys_ && (key.tag != 0 || is_null_among_text(value))) {
    return std::nullopt;
  }
  if (!dict_) {
    make_dict();
  }
  if (const std::optional<int64_t> position = position_in(dict_, value)) {
    return position;
  }
  if (PyUnicode_CheckExact(value.ptr()) || PyLong_CheckExact(value.ptr())) {
    return std::nullopt;
  }
  const py::object held = upcall::held_value(value);
  if (const std::optional<int64_t> position = position_in(dict_, held)) {
    return position;
  }
  const py::object time = upcall::key_of_time(held);
  if (!time.is_none() && !times_) {
    times_ = upcall::positions_of_times(values_);
  }
  return position_in(times_, time);
}

template <class KeyAt>
void Vocabulary::find_keys(int64_t count, int64_t* out, KeyAt key_at) const {
  if (!table_.is_large()) {
    for (int64_t i = 0; i < count; ++i) {
      const Key key = key_at(i);
      out[i] = table_.find(key, table_.start_of(key));
    }
    return;
  }
  std::array<Key, Cursor::kRowsFoundAtOnce> keys;
  for (int64_t i = 0; i < count; ++i) {
    keys[i] = key_at(i);
    table_.prefetch(out[i] = static_cast<int64_t>(table_.start_of(keys[i])));
  }
  for (int64_t i = 0; i < count; ++i) {
    out[i] = table_.find(keys[i], out[i]);
  }
}

[[gnu::flatten]] void Vocabulary::look_up_block(const Cursor rows, int64_t* out) const {
  const Column& leaf = rows.column->leaf();
  const auto sort = leaf.is_utf8 ? ValueTable::kText : ValueTable::kBytes;
  // `row_at(i)` gives the leaf's row, or one with no column for a null.
  const auto look_up_rows = [&](auto row_at) {
    const auto for_each_value = [&](auto visit) {
      return [=](int64_t i) {
        const Cursor row = row_at(i);
        return row.column == nullptr ? kNoKey : visit(row);
      };
    };
    if (leaf.form == Column::Form::Objects) {
      const auto object_of = [&](const Cursor& row) {
        return load<PyObject*>(row.stored().data + row.first * leaf.stride);
      };
      find_keys(rows.count, out,
                for_each_value([&](const Cursor& row) { return key_of_object(object_of(row)); }));
    } else if (!leaf.has_numbers()) {
      find_keys(rows.count, out, for_each_value([&](const Cursor& row) {
                  const auto [bytes, readable] = string_at(leaf, row.chunk, row.first);
                  return ValueTable::key_of(bytes, sort, readable);
                }));
    } else if (is_real(leaf.element.type) && !leaf.holds_decimals()) {
      visit_widest(leaf.element.type, [&]<class Number>(Number) {
        std::array<Number, Cursor::kRowsFoundAtOnce> numbers;
        Decoder(leaf, c10::CppTypeToScalarType<Number>::value)
            .write(rows, reinterpret_cast<std::byte*>(numbers.data()), sizeof(Number));
        find_keys(rows.count, out, [&](int64_t i) { return ValueTable::key_of(numbers[i]); });
      });
    } else {
      std::fill_n(out, rows.count, kNotFound);
    }
  };
  const bool holds_objects = leaf.form == Column::Form::Objects;
  // What lies under a null can be read like any value, unless it is a view.
  if (const Chunk own = rows.stored();
      rows.column == &leaf && !holds_objects && leaf.form != Column::Form::Nulls &&
      (own.validity == nullptr || leaf.form != Column::Form::StringViews)) {
    look_up_rows([rows](int64_t i) { return rows.part(i, 1); });
    for (int64_t i = 0; own.validity != nullptr && i < rows.count; ++i) {
      out[i] = own.lacks(rows.first + i) ? kNull : out[i];
    }
    return;
  }
  std::array<Cursor, Cursor::kRowsFoundAtOnce> found;
  rows.resolve_all(found.data());
  for (int64_t i = 0;
       i < rows.count && !leaf.has_numbers() && (holds_objects || rows.column != &leaf); ++i) {
    if (const Cursor& row = found[i]; row.column != nullptr) {
      __builtin_prefetch(holds_objects
                             ? load<const char*>(row.stored().data + row.first * leaf.stride) +
                                   sizeof(PyASCIIObject)
                             : string_at(leaf, row.chunk, row.first).first.data());
    }
  }
  look_up_rows([&found](int64_t i) { return found[i]; });
  for (int64_t i = 0; i < rows.count; ++i) {
    out[i] = found[i].column == nullptr ? kNull : out[i];
  }
}

void Vocabulary::look_up(Cursor rows, int64_t* out) const {
  if (const int64_t count = entries_worth_a_table(rows); count > 0 && count <= rows.count) {
    std::vector<int64_t> entries(count);
    look_up(rows.in_child(0, count), entries.data());
    visit_word(rows.column->stride, [&, codes = rows.stored()]<class Code>(Code) {
      for (int64_t row = rows.first, end = rows.end(); row < end; ++row) {
        *out++ = codes.lacks(row) ? kNull : entries[load<Code>(codes.data + row * sizeof(Code))];
      }
    });
    return;
  }
  const auto work = [&](int64_t first, int64_t last) {
    for (; first < last; first += Cursor::kRowsFoundAtOnce) {
      look_up_block(rows.part(first, std::min(Cursor::kRowsFoundAtOnce, last - first)),
                    out + first);
    }
  };
  if (rows.column->leaf().form == Column::Form::Objects) {
    return work(0, rows.count);  // Reading them needs the GIL.
  }
  const int64_t lines = (table_.is_large() ? 2 : 0) + (rows.column->is_selection ? 2 : 0);
  copy::schedule(rows.count, rows.count * (lines * copy::kCacheLine + 32), without_gil, work);
}

}  // namespace tde
