#include "sources/matrix.h"

#include <span>

#include "core/element_types.h"

namespace tde {
namespace {

using Form = Column::Form;

/// What an unsupported Arrow format is called, and what to do about it.
std::pair<const char*, const char*> explain(std::string_view format) {
  constexpr const char* kEncode = "encode the values as numbers first";
  constexpr const char* kCast = "cast to a numeric type first";
  constexpr std::array<std::tuple<std::string_view, const char*, const char*>, 17> kKnown{{
      {"u", "string", kEncode},
      {"U", "string", kEncode},
      {"vu", "string", kEncode},
      {"z", "binary", kEncode},
      {"Z", "binary", kEncode},
      {"vz", "binary", kEncode},
      {"w:", "binary", kEncode},
      {"td", "date", kCast},
      {"tt", "time", kCast},
      {"ts", "timestamp", kCast},
      {"tD", "duration", kCast},
      {"ti", "interval", kCast},
      {"d:", "decimal", kCast},
      {"+s", "struct", "select one field first"},
      {"+m", "map", "select the values first"},
      {"+v", "list view", "cast to a list type first"},
      {"+r", "run-end encoded", "decode it first"},
  }};
  for (const auto& [prefix, name, advice] : kKnown) {
    if (format.starts_with(prefix)) {
      return {name, advice};
    }
  }
  return {"unknown", kCast};
}

/// A table's columns, or else the column itself.
template <class MaybeConstColumn>
std::span<MaybeConstColumn> columns_of(MaybeConstColumn& whole) {
  return whole.form == Form::Struct ? std::span(whole.children) : std::span(&whole, 1);
}

/// How a message names `column`, which is one of columns_of(whole).
std::string label_of(const Column& column, const Column& whole) {
  return &column == &whole ? "" : c10::str("'", column.name, "'");
}

/// The column that holds the numbers.
const Column& values_of(const Column& column) {
  const Column& leaf = column.leaf();
  return leaf.form == Form::Dictionary ? leaf.children.front() : leaf;
}

/// Raises unless the rows of one chunk are as long as those before, and notes that width.
void require_equal_width(Column& list, const Chunk& chunk) {
  for (int64_t row = 0; row < chunk.length; ++row) {
    const int64_t width = list.offset(chunk, row + 1) - list.offset(chunk, row);
    if (list.width >= 0 && width != list.width) {
      fail(PyExc_ValueError, "expected Arrow lists of equal length ", list.width,
           ", but found one of length ", width, "; pad the ragged lists first");
    }
    list.width = width;
  }
}

/// Goes down the levels of one chunk, learning the widths of lists, until a level has nulls.
/// Returns how many it has.
int64_t measure_chunk(Column& column, size_t chunk) {
  if (const int64_t nulls = column.count_nulls(chunk); nulls > 0 || column.children.empty()) {
    return nulls;
  }
  if (column.form == Form::List) {
    require_equal_width(column, column.chunks[chunk]);
  }
  return column.form == Form::Struct ? 0 : measure_chunk(column.children.front(), chunk);
}

void require_rectangular(Column& column, const Column& whole) {
  int64_t nulls = 0;
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    nulls = std::min(nulls + measure_chunk(column, chunk), kMaxBytes);
  }
  if (nulls > 0) {
    raise_nulls(nulls, label_of(column, whole));
  }
}

}  // namespace

bool can_be_matrix(const Column& type, Refusal& refusal) {
  return std::ranges::all_of(columns_of(type), [&](const Column& column) {
    const auto place = [&] {
      return &column == &type ? "" : " in column " + label_of(column, type);
    };
    if (const Column& values = values_of(column);
        values.form != Form::Numbers && values.form != Form::Nulls) {
      const auto [name, advice] = explain(values.format);
      refusal.unsupported(
          c10::str("Arrow's ", name, " type (format '", values.format, "')", place()), advice);
    } else if (column.is_list() && &column != &type) {
      refusal.unsupported("the lists" + place() + " of a table", "convert that column by itself");
    }
    return !refusal.is_final();
  });
}

std::optional<ArrayView> to_matrix(OwnedColumn source, Protocol protocol, Refusal& refusal) {
  Column& whole = source.column;
  const std::span<Column> columns = columns_of(whole);
  const bool is_table = whole.form == Form::Struct;
  if (is_table) {
    require_rectangular(whole, whole);
  }
  ScalarType type = columns.empty() ? ScalarType::Double : values_of(columns.front()).element.type;
  bool is_encoded = false;
  for (Column& column : columns) {
    require_rectangular(column, whole);
    type = promote_columns(type, values_of(column).element.type);
    is_encoded |= column.leaf().form == Form::Dictionary;
  }
  if (is_encoded) {
    // Its own __array__, tried next, can decode it now that it is known to hold no nulls.
    PyErr_SetString(PyExc_TypeError, "Arrow dictionary arrays must be decoded first");
    return refusal.declined();
  }

  const Parts parts(whole);
  ArrayView view;
  view.protocol = protocol;
  view.owner = std::move(source.owner);
  view.shape = parts.shape();
  view.element = {type};
  const bool is_whole = !view.empty() && parts.chunks() == 1 && parts.columns() == 1;
  if (is_whole) {
    static_cast<Block&>(view) = parts.block(0, 0, 0, parts.rows(0));
    if (is_table) {
      view.shape.push_back(1);
      view.strides.push_back(view.strides.front());
    }
    validate(view, protocol);
    return view;
  }
  // The whole is validated as if it lay at its first part.
  view.data = view.empty() ? nullptr : parts.block(0, 0, 0, 1).data;
  validate(view, protocol);
  view.data = nullptr;
  if (!view.empty()) {
    if (is_table) {
      view.strides = {size_of(type), size_of(type) * view.shape[0]};
    }
    view.column = std::make_unique<Column>(std::move(whole));
  }
  return view;
}

}  // namespace tde
