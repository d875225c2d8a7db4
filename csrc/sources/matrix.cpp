#include "sources/matrix.h"

#include <span>

#include "copy/schedule.h"
#include "core/columns/decoder.h"
#include "core/memory/placement.h"
#include "core/model/element_types.h"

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

/// Counts the nulls that the rows use. It stops at the first level that has any, as what lies under
/// a null row is arbitrary. `column` is that of `rows`.
int64_t measure(Column& column, Cursor rows) {
  int64_t nulls = rows.count_nulls();
  if (nulls > 0 || rows.count == 0 || &column == &column.leaf()) {
    return nulls;
  }
  if (column.is_list_level() && column.form != Column::Form::FixedList) {
    rows.for_each_list([&](int64_t, Cursor items) {
      if (column.width >= 0 && items.count != column.width) {
        fail(PyExc_ValueError, "expected Arrow lists of equal length ", column.width,
             ", but found one of length ", items.count,
             "; pad the ragged lists with pad(), or join them with pack()");
      }
      column.width = items.count;
    });
  }
  Column& child = column.children.front();
  if (child.form != Column::Form::Numbers || child.chunks[rows.chunk].validity != nullptr) {
    rows.for_each_stretch([&](Cursor inner, int64_t times) {
      const int64_t each = measure(child, inner);
      nulls = each > (kMaxBytes - nulls) / times ? kMaxBytes : nulls + each * times;
    });
  }
  return nulls;
}

bool needs_decoding(const Column& column) {
  return column.is_indirect() || (column.is_list() && needs_decoding(column.children.front()));
}

/// The type that `column` has once it is decoded, with no chunks.
Column decoded_type(const Column& column) {
  const Column& stored = column.picked();
  Column plain;
  plain.form = stored.is_list_level() ? Column::Form::FixedList : Column::Form::Numbers;
  plain.name = column.name;
  plain.element = {stored.element.type};
  plain.stride = stored.stride;
  plain.width = std::max<int64_t>(stored.width, 0);
  plain.cell = stored.cell;
  if (stored.is_list_level()) {
    plain.children.push_back(decoded_type(stored.children.front()));
  }
  return plain;
}

void add_plain_chunk(Column& plain, const std::byte* data, int64_t rows) {
  plain.chunks.push_back({.data = plain.is_list() ? nullptr : data, .length = rows});
  if (plain.is_list()) {
    add_plain_chunk(plain.children.front(), data, rows * plain.width);
  }
}

/// Writes the numbers of some rows at `out`, and returns where they end.
std::byte* decode_rows(const Decoder& decoder, Cursor rows, int64_t size, std::byte* out) {
  if (rows.count > 0 && !rows.column->has_lists()) {
    decoder.write(rows, out, size);
    out += rows.count * size;
  } else if (rows.count > 0) {
    rows.for_each_stretch([&](Cursor inner, int64_t times) {
      for (; times > 0; --times) {
        out = decode_rows(decoder, inner, size, out);
      }
    });
  }
  return out;
}

/// Replaces a rectangular column by one of fixed lists over plain numbers, which it writes to the
/// memory returned. The chunks are kept if `keeps_chunks`, and else joined into one.
c10::DataPtr decode(Column& column, bool keeps_chunks) {
  Column plain = decoded_type(column);
  int64_t bytes = Parts(plain).row_stride();
  if (__builtin_mul_overflow(bytes, column.rows(), &bytes) || bytes > kMaxBytes) {
    fail(PyExc_ValueError, "the size of ", column.rows(), " decoded rows overflows");
  }
  c10::DataPtr memory = Placement::allocate_bytes(bytes);
  auto* out = static_cast<std::byte*>(memory.get());
  if (!keeps_chunks) {
    add_plain_chunk(plain, out, column.rows());
  }
  const Column& leaf = column.leaf();
  const Decoder decoder(leaf, leaf.element.type);
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    const Cursor rows = Cursor::over(column, chunk);
    if (keeps_chunks) {
      add_plain_chunk(plain, out, rows.count);
    }
    const auto write = [&] {
      out = bytes == 0 ? out : decode_rows(decoder, rows, leaf.stride, out);
    };
    bytes < copy::kLargeTraffic ? write() : without_gil(write);
  }
  column = std::move(plain);
  return memory;
}

/// What a view of decoded columns keeps alive. A table may have plain columns too.
struct HeldDecoded {
  Owner source;
  std::vector<c10::DataPtr> columns;
};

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
    if (means_more ? !(attempt.keeps_lists && type.has_lists()) : !values.has_numbers()) {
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
  int64_t nulls = 0;
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    nulls = std::min(nulls + measure(column, Cursor::over(column, chunk)), kMaxBytes);
  }
  if (nulls > 0) {
    raise_nulls(nulls, label);
  }
}

ArrayView to_matrix(OwnedColumn source, Protocol protocol) {
  Column& whole = source.column;
  const std::span<Column> columns = columns_of(whole);
  const bool is_table = whole.form == Column::Form::Struct;
  if (is_table) {
    require_rectangular(whole);
  }
  std::vector<c10::DataPtr> decoded;
  for (Column& column : columns) {
    require_rectangular(column, label_of(column, whole));
    if (needs_decoding(column)) {
      decoded.push_back(decode(column, /*keeps_chunks=*/is_table));
    }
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
