#include "assemble/columns/categorical.h"

#include <map>
#include <numeric>
#include <span>

#include "assemble/columns/to_list.h"
#include "assemble/columns/vocabulary.h"
#include "assemble/nested/fill_value.h"
#include "core/columns/unnested.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"

namespace tde {
namespace {

/// Sets each extent of `shape` that is still negative from the first list that shows it. Returns
/// whether all are known from `axis` on.
bool find_widths(const Cursor& rows, Dims& shape, size_t axis) {
  if (!rows.column->has_lists()) {
    return true;
  }
  for (int64_t row = rows.first; row < rows.end(); ++row) {
    if (rows.is_null(row)) {
      continue;
    }
    const Cursor inside = rows.inside(row);
    if (rows.column->is_list_level() && shape[axis] < 0) {
      shape[axis] = inside.count;
    }
    if (find_widths(inside, shape, axis + (rows.column->is_list_level() ? 1 : 0))) {
      return true;
    }
  }
  return false;
}

void require_no_tensors(const Column& column, Locator locate) {
  if (std::ranges::any_of(list_levels(column),
                          [](const Column* level) { return bool(level->cell); })) {
    fail(PyExc_TypeError, "expected values or lists of them for the categories of ", locate({}),
         ", but found a column of tensors");
  }
}

Dims shape_of_positions(const Column& column) {
  Dims shape{column.rows()};
  for (const Column* level : list_levels(column)) {
    shape.push_back(level->width);
  }
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    if (find_widths(Cursor::over(column, chunk), shape, 1)) {
      break;
    }
  }
  for (int64_t& extent : shape) {
    extent = std::max<int64_t>(extent, 0);
  }
  return shape;
}

class CategoryWriter {
 public:
  /// With a `validity`, nulls are marked in it and not filled.
  CategoryWriter(const Vocabulary& vocabulary, const Unnested& values, py::handle nulls,
                 Validity* validity)
      : vocabulary_(vocabulary), values_(values), nulls_(nulls), validity_(validity) {}

  void write(int64_t* out) {
    for (const Cursor& rows : values_.stretches()) {
      for (int64_t first = 0; first < rows.count; first += kRowsBetweenSignals, check_signals()) {
        const Cursor part = rows.part(first, std::min(rows.count - first, kRowsBetweenSignals));
        if (rows.column == nullptr) {
          std::fill_n(out + done_, part.count, Vocabulary::kNull);
        } else {
          vocabulary_.look_up(part, out + done_);
        }
        settle(part, out + done_);
      }
    }
  }

 private:
  /// Deals with the rows that have no position yet.
  void settle(const Cursor& rows, int64_t* out) {
    const int64_t start = done_;
    const bool has_work = std::reduce(out, out + rows.count, int64_t{0}, std::bit_or()) < 0;
    for (int64_t i = 0; has_work && i < rows.count; ++i) {
      if (out[i] < 0) {
        done_ = start + i;
        out[i] = out[i] == Vocabulary::kNull ? null_position() : position_at(rows, rows.first + i);
      }
    }
    done_ = start + rows.count;
  }

  int64_t position_at(const Cursor& rows, int64_t row) {
    const Column& leaf = rows.column->leaf();
    const bool is_keyed = leaf.form == Column::Form::Numbers ? is_integer(leaf.element.type)
                                                             : leaf.form != Column::Form::Objects;
    const std::optional<int64_t> unknown = vocabulary_.unknown();
    if (is_keyed && vocabulary_.has_only_keys() && unknown) {
      return *unknown;
    }
    const Cursor stored = rows.resolve(row);
    // Equal times share an entry, because only Python can look one up.
    const std::pair entry = leaf.holds_times()
                                ? std::pair(size_t{0}, leaf.integer(stored.stored(), stored.first))
                                : std::pair(stored.chunk, stored.first);
    if (const auto known = entries_.find(entry); known != entries_.end()) {
      return known->second;
    }
    const py::object value = object_at(stored, stored.first, [&] { return where(); });
    const std::optional<int64_t> listed = vocabulary_.find(value);
    if (listed && (rows.column != &leaf || leaf.holds_times())) {
      entries_.emplace(entry, *listed);
    }
    return listed ? *listed : unlisted_position(value);
  }

  /// An unlisted NaN is a null, as pandas has it for missing text.
  int64_t unlisted_position(py::handle value) {
    const std::optional<int64_t> unknown = vocabulary_.unknown();
    if ((unknown || !nulls_.is_none()) && is_null_among_text(value)) {
      return null_position();
    }
    const bool is_row = PyList_Check(value.ptr()) ||
                        (!is_text(value) && !PyLong_Check(value.ptr()) &&
                         py::getattr(value, "ndim", py::int_(0)).not_equal(py::int_(0)));
    if (!unknown || is_row) {
      fail(PyExc_ValueError, "expected one of the ", vocabulary_.size(), " listed categories at ",
           where(), ", but found ", brief_repr(value),
           is_row ? "; for ragged rows, give this key pad or pack in fields" : "");
    }
    return *unknown;
  }

  /// The fill is checked only once a null needs it, as it may be meant for other columns.
  int64_t null_position() {
    if (validity_ != nullptr) {
      validity_->clear(done_, values_.count());
      return 0;
    }
    return fill_ ? *fill_ : *(fill_ = read_fill());
  }

  [[gnu::noinline]] int64_t read_fill() {
    if (is_text(nulls_)) {
      const std::optional<int64_t> listed = vocabulary_.find(nulls_);
      return listed ? *listed : unlisted_position(nulls_);
    }
    const FillValue fill(nulls_, "nulls");
    if (!fill.is_given()) {
      refuse_null(where());
    }
    return load<int64_t>(fill.as(ScalarType::Long, [&](IntArrayRef) { return where(); }).data());
  }

  [[nodiscard]] std::string where() const { return values_.where(done_); }

  static constexpr int64_t kRowsBetweenSignals = 1 << 20;

  const Vocabulary& vocabulary_;
  const Unnested& values_;
  py::handle nulls_;
  Validity* validity_;
  int64_t done_ = 0;
  std::optional<int64_t> fill_;
  /// What Python has answered for entries of a dictionary, by their chunk and row, or for times.
  std::map<std::pair<size_t, int64_t>, int64_t> entries_;
};

/// The owner of a list may have changed it since it was prepared, and comparing all of it would
/// cost what it holds. But a batch is right if the entries at its own positions are unchanged, so
/// the rest is compared only when some value is not found. Returns false if the list has changed.
bool write_as_prepared(const Vocabulary& vocabulary, py::handle list, std::span<int64_t> positions,
                       c10::function_ref<void(const Vocabulary&)> write) {
  PyObject* const* const before = PySequence_Fast_ITEMS(vocabulary.values().ptr());
  const auto has_same_size = [&] {
    return PySequence_Fast_GET_SIZE(list.ptr()) == vocabulary.size();
  };
  const auto is_unchanged = [&] {
    return has_same_size() &&
           std::equal(before, before + vocabulary.size(), PySequence_Fast_ITEMS(list.ptr()));
  };
  try {
    write(vocabulary);
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_ValueError) || is_unchanged()) {
      throw;
    }
    return false;
  }
  if (vocabulary.size() <= 8 * std::ssize(positions)) {
    return is_unchanged();
  }
  PyObject* const* const now = PySequence_Fast_ITEMS(list.ptr());
  return has_same_size() && std::ranges::all_of(positions, [&](int64_t at) {
           return at < 0 || at >= vocabulary.size() || before[at] == now[at];
         });
}

void write_positions(const Unnested& values, Categories categories, py::handle nulls,
                     Locator locate, int64_t* out, Validity* validity) {
  static PyObject* const prepared_attribute = intern("_prepared");
  const auto write = [&](const Vocabulary& vocabulary) {
    if (validity != nullptr) {
      *validity = {};
    }
    CategoryWriter(vocabulary, values, nulls, validity).write(out);
  };
  const py::handle given = categories.given;
  const bool is_list = PyList_CheckExact(given.ptr()) || PyTuple_CheckExact(given.ptr());
  if (!is_list && py::isinstance(given, upcall::vocabulary_class.get())) {
    const py::object capsule = given.attr(prepared_attribute);
    return write(Vocabulary::inside(capsule));
  }
  py::object* const kept = is_list ? categories.prepared : nullptr;
  if (const py::object capsule = kept != nullptr ? *kept : py::object();
      capsule && write_as_prepared(Vocabulary::inside(capsule), given,
                                   std::span(out, values.count()), write)) {
    return;
  }
  const py::object capsule = Vocabulary::prepare(given, std::nullopt, [&] { return locate({}); });
  if (kept != nullptr) {
    *kept = capsule;
  }
  write(Vocabulary::inside(capsule));
}

}  // namespace

at::Tensor assemble_categories(const Column& column, Categories categories, py::handle nulls,
                               Locator locate, const PlaceOptions& place) {
  require_no_tensors(column, locate);
  const Dims shape = shape_of_positions(column);
  const Placement placement = place.from(c10::kCPU);
  at::Tensor result = placement.allocate(shape, ScalarType::Long);
  Unnested values(column, locate);
  for (const int64_t width : IntArrayRef(shape).slice(1)) {
    values.descend(width);
  }
  write_positions(values, categories, nulls, locate, result.mutable_data_ptr<int64_t>(), nullptr);
  return placement.deliver(std::move(result));
}

OwnedColumn encode_categories(const Column& column, Categories categories, py::handle nulls,
                              Locator locate) {
  require_no_tensors(column, locate);
  Unnested values = Unnested::to_leaf(column, locate);
  c10::DataPtr positions = Placement::allocate_bytes(values.count() * sizeof(int64_t));
  Validity validity;
  write_positions(values, categories, nulls, locate, static_cast<int64_t*>(positions.get()),
                  &validity);
  return std::move(values).around(ScalarType::Long, std::move(positions), std::move(validity));
}

}  // namespace tde
