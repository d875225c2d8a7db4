#include "assemble/columns/categorical.h"

#include <c10/util/accumulate.h>

#include "assemble/columns/category_cache.h"
#include "assemble/columns/to_list.h"
#include "assemble/nested/fill_value.h"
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

Dims shape_of_positions(const Column& column, Locator locate) {
  Dims shape{column.rows()};
  for (const Column* level = &column; level->has_lists(); level = &level->children.front()) {
    if (level->cell) {
      fail(PyExc_TypeError, "expected values or lists of them for the categories of ", locate({}),
           ", but found a column of tensors");
    }
    if (level->is_list_level()) {
      shape.push_back(level->width);
    }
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
  CategoryWriter(py::handle categories, py::handle nulls, Locator locate)
      : nulls_(nulls), locate_(locate) {
    int64_t position = 0;
    if (PyAnySet_Check(categories.ptr()) || is_mapping(categories) || is_text(categories)) {
      fail(PyExc_TypeError, "expected the categories of ", locate({}),
           " to be a list of values, in order, but found ", type_name(categories));
    }
    const py::object listed = py::hasattr(categories, "to_pylist") ? categories.attr("to_pylist")()
                              : py::hasattr(categories, "tolist")  ? categories.attr("tolist")()
                                                                   : hold(categories);
    for (const py::handle value : listed) {
      if (listed_position(value)) {
        fail(PyExc_ValueError, "expected distinct categories for ", locate({}), ", but found ",
             brief_repr(value), " twice");
      }
      positions_[value] = position++;
    }
  }

  void write_all(const Column& column, const at::Tensor& result) {
    shape_ = result.sizes();
    auto* out = static_cast<int64_t*>(result.mutable_data_ptr());
    for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
      const int64_t length = column.chunks[chunk].length;
      for (int64_t first = 0; first < length; first += kRowsBetweenSignals) {
        out = write({&column, chunk, first, std::min(length - first, kRowsBetweenSignals)}, out);
        check_signals();
      }
    }
  }

 private:
  /// Writes the rows at `out`, and returns where they end. They start at the place in `index_`,
  /// which is moved past them.
  int64_t* write(const Cursor& rows, int64_t* out) {
    const Column& column = *rows.column;
    if (rows.count == 0) {
      return out;
    }
    if (entries_worth_a_table(rows) > 0) {
      return visit_word(column.stride,
                        [&]<class Code>(Code) { return write_codes<Code>(rows, out); });
    }
    if (column.form == Column::Form::Strings) {
      return column.stride == 4 ? write_strings<int32_t>(rows, out)
                                : write_strings<int64_t>(rows, out);
    }
    if (column.form == Column::Form::StringViews) {
      return write_views(rows, out);
    }
    if (column.form == Column::Form::FixedBytes ||
        (column.form == Column::Form::Numbers && column.element.encoding != Encoding::Bits)) {
      return write_by_bytes(rows, out, [&](int64_t row) {
        return CategoryCache::key_of(rows.bytes(row), (rows.end() - row) * column.stride);
      });
    }
    for (int64_t row = rows.first; row < rows.end(); ++row, ++index_.back()) {
      out = write_row(rows, row, out);
    }
    return out;
  }

  int64_t* write_row(const Cursor& rows, int64_t row, int64_t* out) {
    if (rows.is_null(row)) {
      return std::fill_n(out, c10::multiply_integers(shape_.slice(index_.size())), null_position());
    }
    if (rows.column->children.empty()) {
      *out = position_of(object_at(rows, row, [&] { return where(); }));
      return out + 1;
    }
    const Cursor inside = rows.inside(row);
    if (!rows.column->is_list_level()) {
      out = write(inside, out);
      --index_.back();
      return out;
    }
    if (const int64_t width = shape_[index_.size()]; inside.count != width) {
      fail(PyExc_ValueError, "expected lists of equal length ", width, ", but found ", inside.count,
           " values at ", where(),
           "; give the key a function that encodes the values and calls pad() or pack()");
    }
    index_.push_back(0);
    out = write(inside, out);
    index_.pop_back();
    return out;
  }

  /// Asks `known(row)` for each row's position, and `learn(row)` for those that it gives as
  /// negative. Null rows are filled.
  template <class Known, class Learn>
  int64_t* write_leaves(const Cursor& rows, int64_t* out, Known known, Learn learn) {
    const Chunk chunk = rows.stored();
    const int64_t start = index_.back() - rows.first;
    for (int64_t row = rows.first, end = rows.end(); row < end; ++row) {
      const bool is_null = chunk.lacks(row);
      int64_t position = is_null ? -1 : known(row);
      if (position < 0) {
        index_.back() = start + row;
        position = is_null ? null_position() : learn(row);
      }
      *out++ = position;
    }
    index_.back() = start + rows.end();
    return out;
  }

  template <class Code>
  int64_t* write_codes(const Cursor& rows, int64_t* out) {
    std::vector<int64_t> entries(entries_worth_a_table(rows), -1);
    const auto entry = [table = entries.data(),
                        codes = rows.stored().data](int64_t row) -> int64_t& {
      return table[load<Code>(codes + row * sizeof(Code))];
    };
    return write_leaves(rows, out, entry, [&](int64_t row) {
      write_row(rows, row, &entry(row));
      return entry(row);
    });
  }

  template <class KeyOf>
  int64_t* write_by_bytes(const Cursor& rows, int64_t* out, KeyOf key_of) {
    return write_leaves(
        rows, out, [&](int64_t row) { return cache_.find(key_of(row)); },
        [&](int64_t row) { return learn_bytes(rows, row); });
  }

  [[gnu::noinline]] int64_t learn_bytes(const Cursor& rows, int64_t row) {
    const int64_t position = position_of(object_at(rows, row, [&] { return where(); }));
    cache_.add(CategoryCache::key_of(rows.bytes(row)), position);
    return position;
  }

  template <class Offset>
  int64_t* write_strings(const Cursor& rows, int64_t* out) {
    const std::byte* offsets = rows.stored().data;
    const auto* heap = reinterpret_cast<const char*>(rows.column->heaps[rows.chunk].front());
    const auto last = load<Offset>(offsets + rows.stored().length * sizeof(Offset));
    return write_by_bytes(rows, out, [=](int64_t row) {
      const auto start = load<Offset>(offsets + row * sizeof(Offset));
      const auto end = load<Offset>(offsets + (row + 1) * sizeof(Offset));
      return CategoryCache::key_of({heap + start, static_cast<size_t>(end - start)}, last - start);
    });
  }

  int64_t* write_views(const Cursor& rows, int64_t* out) {
    const Chunk chunk = rows.stored();
    return write_by_bytes(rows, out, [&rows, chunk](int64_t row) {
      const auto* view = reinterpret_cast<const char*>(chunk.data) + row * sizeof(StringView);
      const auto size = load<int32_t>(view);
      return size > StringView::kLongestInline
                 ? CategoryCache::key_of(rows.bytes(row))
                 : CategoryCache::key_of({view + sizeof(size), static_cast<size_t>(size)},
                                         (chunk.length - row) * sizeof(StringView) - sizeof(size));
    });
  }

  /// A value that cannot be hashed is not listed.
  std::optional<int64_t> listed_position(py::handle value) const {
    if (PyObject* found = PyDict_GetItemWithError(positions_.ptr(), value.ptr())) {
      return PyLong_AsLongLong(found);
    }
    if (PyErr_Occurred() != nullptr && PyErr_ExceptionMatches(PyExc_TypeError) == 0) {
      throw py::error_already_set();
    }
    PyErr_Clear();
    return std::nullopt;
  }

  /// An unlisted NaN is a null, as pandas has it for missing text.
  int64_t position_of(py::handle value) {
    const std::optional<int64_t> position = listed_position(value);
    if (!position && !nulls_.is_none() && is_null_among_text(value)) {
      return null_position();
    }
    if (!position) {
      fail(PyExc_ValueError, "expected one of the ", positions_.size(), " listed categories at ",
           where(), ", but found ", brief_repr(value));
    }
    return *position;
  }

  /// The fill is checked only once a null needs it, as it may be meant for other columns.
  int64_t null_position() { return fill_ ? *fill_ : *(fill_ = read_fill()); }

  [[gnu::noinline]] int64_t read_fill() {
    if (is_text(nulls_)) {
      return position_of(nulls_);
    }
    const FillValue fill(nulls_, "nulls");
    if (!fill.is_given()) {
      refuse_null(where());
    }
    return load<int64_t>(fill.as(ScalarType::Long, [&](IntArrayRef) { return where(); }).data());
  }

  [[nodiscard]] std::string where() const { return locate_(index_); }

  static constexpr int64_t kRowsBetweenSignals = 1 << 20;

  py::handle nulls_;
  Locator locate_;
  py::dict positions_;
  CategoryCache cache_;
  std::optional<int64_t> fill_;
  IntArrayRef shape_;
  Dims index_{0};
};

}  // namespace

at::Tensor assemble_categories(const Column& column, py::handle categories, py::handle nulls,
                               Locator locate, const PlaceOptions& place) {
  CategoryWriter writer(categories, nulls, locate);
  const Placement placement = place.from(c10::kCPU);
  at::Tensor result = placement.allocate(shape_of_positions(column, locate), ScalarType::Long);
  writer.write_all(column, result);
  return placement.deliver(std::move(result));
}

}  // namespace tde
