#include "sources/tables/matrix.h"

#include <span>

#include "core/columns/flatten.h"
#include "core/memory/placement.h"
#include "core/model/element_types.h"
#include "sources/arrow/abi.h"

namespace tde {
namespace {

/// What an unsupported Arrow format is called, and what to do about it.
std::pair<const char*, const char*> explain(std::string_view format) {
  constexpr const char* kEncode =
      "encode the values as numbers first, as as_tensors() does with categories=";
  constexpr const char* kCast = "cast to a numeric type first";
  constexpr const char* kAsTensors = "cast to a numeric type first, or call as_tensors()";
  constexpr std::array<std::tuple<std::string_view, const char*, const char*>, 15> kKnown{{
      {"u", "string", kEncode},
      {"U", "string", kEncode},
      {"vu", "string", kEncode},
      {"z", "binary", kEncode},
      {"Z", "binary", kEncode},
      {"vz", "binary", kEncode},
      {"w:", "binary", kEncode},
      {"td", "date", kAsTensors},
      {"tt", "time", kAsTensors},
      {"ts", "timestamp", kAsTensors},
      {"tD", "duration", kAsTensors},
      {"ti", "interval", kCast},
      {"d:", "decimal", kAsTensors},
      {"+s", "struct", "select one field first, or call as_tensors()"},
      {"+m", "map", "select the values first"},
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
  return whole.form == Column::Form::Struct ? std::span(whole.children) : std::span(&whole, 1);
}

/// How a message names `column`, which is one of columns_of(whole).
std::string label_of(const Column& column, const Column& whole) {
  return &column == &whole ? "" : c10::str("'", column.name, "'");
}

/// What a view of decoded columns keeps alive. A table may have plain columns too.
struct HeldDecoded {
  Owner source;
  std::vector<c10::DataPtr> columns;
};

void refuse_if_ragged(const Measurement& found) {
  if (found.ragged) {
    fail(PyExc_ValueError, "expected Arrow lists of equal length ", found.ragged->first,
         ", but found one of length ", found.ragged->second,
         "; pad the ragged lists with pad(), or join them with pack()");
  }
}

/// A table's null row is a null in each column. The table is left as one chunk.
void mark_null_rows(Column& table, std::byte* marks) {
  const auto width = std::ssize(table.children);
  for (const Chunk& chunk : table.chunks) {
    for (int64_t row = 0; row < chunk.length; ++row, marks += width) {
      std::fill_n(marks, chunk.lacks(row) ? width : 0, std::byte{1});
    }
  }
  table.chunks = {{.length = table.rows()}};
}

/// The column has been measured. With `marks`, every value is copied, and the nulls are marked.
ArrayView view_decoded(OwnedColumn source, Protocol protocol, std::byte* marks) {
  const bool is_table = source.column.form == Column::Form::Struct;
  const std::span<Column> columns = columns_of(source.column);
  std::vector<c10::DataPtr> decoded;
  for (size_t i = 0; i < columns.size(); ++i) {
    if (marks != nullptr) {
      decoded.push_back(
          flatten(columns[i], /*keeps_chunks=*/false, marks + i, std::ssize(columns)));
    } else if (needs_decoding(columns[i])) {
      decoded.push_back(flatten(columns[i], /*keeps_chunks=*/is_table));
    }
  }
  if (marks != nullptr && is_table) {
    mark_null_rows(source.column, marks);
  }
  if (decoded.empty()) {
    return view_rectangular(std::move(source), protocol);
  }
  const bool is_private = decoded.size() == columns.size();
  source.owner = Owner(
      std::make_unique<HeldDecoded>(HeldDecoded{std::move(source.owner), std::move(decoded)}));
  ArrayView view = view_rectangular(std::move(source), protocol);
  view.provenance = is_private ? Provenance::Private : Provenance::Uncertain;
  return view;
}

}  // namespace

std::string arrow_type_text(const Column& values) {
  return c10::str("Arrow's ", explain(values.format).first, " type (format '", values.format, "')");
}

bool can_be_matrix(const Column& type, Attempt& attempt) {
  return std::ranges::all_of(columns_of(type), [&](const Column& column) {
    const auto place = [&] {
      return &column == &type ? "" : " in column " + label_of(column, type);
    };
    const Column& values = column.leaf();
    const bool means_more = values.holds_times() || values.form == Column::Form::Decimals;
    if (means_more ? attempt.rules != Rules::Batch : !values.has_numbers()) {
      attempt.unsupported(arrow_type_text(values) + place(), explain(values.format).second);
    } else if (column.has_lists() && &column != &type) {
      attempt.unsupported("the lists" + place() + " of a table",
                          "convert that column by itself, or call as_tensors(), with pad() or "
                          "pack() for ragged lists");
    }
    return !attempt.is_final();
  });
}

void require_rectangular(Column& column, const std::string& label) {
  const Measurement found = measure(column);
  if (found.nulls > 0) {
    raise_nulls(found.nulls, label);
  }
  refuse_if_ragged(found);
}

ArrayView to_matrix(OwnedColumn source, Protocol protocol) {
  Column& whole = source.column;
  if (whole.form == Column::Form::Struct) {
    require_rectangular(whole);
  }
  for (Column& column : columns_of(whole)) {
    require_rectangular(column, label_of(column, whole));
  }
  return view_decoded(std::move(source), protocol, nullptr);
}

Reading to_matrix_with_nulls(OwnedColumn source, Protocol protocol, py::handle items) {
  Column& whole = source.column;
  const std::span<Column> columns = columns_of(whole);
  const bool is_table = whole.form == Column::Form::Struct;
  Reading reading{.yields = Yields::NoRows};
  bool has_nulls = is_table && measure(whole).nulls > 0;
  bool is_aligned = true;
  for (Column& column : columns) {
    const Measurement found = measure(column);
    if (found.ragged && items) {
      return {.items = hold(items)};
    }
    refuse_if_ragged(found);
    has_nulls |= found.nulls > 0;
    is_aligned &=
        std::ranges::equal(column.chunks, whole.chunks, {}, &Chunk::length, &Chunk::length);
    require_one_unit(reading.time_unit, column.leaf().time_unit,
                     [](IntArrayRef) { return std::string("the columns of a matrix"); });
  }
  if (!has_nulls && is_aligned) {
    reading.view = view_decoded(std::move(source), protocol, nullptr);
    return reading;
  }
  const int64_t count =
      is_table ? arrow::product(whole.rows(), std::ssize(columns)) : flattened_count(whole);
  auto memory = std::make_unique<c10::DataPtr>(Placement::allocate_bytes(count));
  auto* const marks = static_cast<std::byte*>(memory->get());
  std::fill_n(marks, count, std::byte{0});
  reading.view = view_decoded(std::move(source), protocol, marks);
  if (has_nulls && !reading.view->empty()) {
    // The marks lie as the values do, which in a permuted tensor is not row by row.
    reading.nulls = std::make_unique<ArrayView>();
    static_cast<Block&>(*reading.nulls) = {
        marks, reading.view->shape, row_major_strides(reading.view->shape, 1), {ScalarType::Bool}};
    for (int64_t d = 0; !is_table && d < reading.view->ndim(); ++d) {
      reading.nulls->strides[d] = reading.view->strides[d] / size_of(reading.view->element.type);
    }
    reading.nulls->owner = Owner(std::move(memory));
  }
  return reading;
}

ArrayView view_rectangular(OwnedColumn source, Protocol protocol) {
  Column& whole = source.column;
  const std::span<Column> columns = columns_of(whole);
  ScalarType type = columns.empty() ? ScalarType::Double : columns.front().leaf().element.type;
  for (const Column& column : columns) {
    type = promote_columns(type, column.leaf().element.type);
  }
  const Parts parts(whole);
  const bool is_table = parts.is_table();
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
