#include "sources/matrix.h"

#include <span>

#include "core/model/element_types.h"
#include "sources/expand.h"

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

void require_rectangular(Column& column, const Column& whole) {
  if (const int64_t nulls = measure(column); nulls > 0) {
    raise_nulls(nulls, label_of(column, whole));
  }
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

bool can_be_matrix(const Column& type, Refusal& refusal) {
  return std::ranges::all_of(columns_of(type), [&](const Column& column) {
    const auto place = [&] {
      return &column == &type ? "" : " in column " + label_of(column, type);
    };
    if (const Column& values = column.leaf(); !values.has_numbers()) {
      refusal.unsupported(arrow_type_text(values) + place(), explain(values.format).second);
    } else if (column.has_lists() && &column != &type) {
      refusal.unsupported("the lists" + place() + " of a table",
                          "convert that column by itself, or call as_tensors(), with pad() or "
                          "pack() for ragged lists");
    }
    return !refusal.is_final();
  });
}

ArrayView to_matrix(OwnedColumn source, Protocol protocol) {
  Column& whole = source.column;
  const std::span<Column> columns = columns_of(whole);
  const bool is_table = whole.form == Column::Form::Struct;
  if (is_table) {
    require_rectangular(whole, whole);
  }
  ScalarType type = columns.empty() ? ScalarType::Double : columns.front().leaf().element.type;
  std::vector<c10::DataPtr> decoded;
  for (Column& column : columns) {
    require_rectangular(column, whole);
    type = promote_columns(type, column.leaf().element.type);
    if (needs_decoding(column)) {
      decoded.push_back(decode(column, /*keep_chunks=*/is_table));
    }
  }

  const Parts parts(whole);
  ArrayView view;
  view.protocol = protocol;
  view.owner = std::move(source.owner);
  if (!decoded.empty()) {
    view.provenance =
        decoded.size() == columns.size() ? Provenance::Private : Provenance::Uncertain;
    view.owner = Owner(
        std::make_unique<HeldDecoded>(HeldDecoded{std::move(view.owner), std::move(decoded)}));
  }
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
