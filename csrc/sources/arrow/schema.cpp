#include "sources/arrow/schema.h"

#include <charconv>
#include <numeric>

#include "runtime/native_stack.h"

namespace tde::arrow {
namespace {

std::optional<Element> primitive(std::string_view format) {
  constexpr std::string_view kLetters = "cCsSiIlLefg";
  constexpr std::array kTypes{c10::kChar, c10::kByte,   c10::kShort, c10::kUInt16,
                              c10::kInt,  c10::kUInt32, c10::kLong,  c10::kUInt64,
                              c10::kHalf, c10::kFloat,  c10::kDouble};
  if (format == "b") {
    return Element{c10::kBool, Encoding::Bits};
  }
  const size_t at = format.size() == 1 ? kLetters.find(format[0]) : std::string_view::npos;
  return at == std::string_view::npos ? std::nullopt : std::optional(Element{kTypes.at(at)});
}

/// Metadata is a count of pairs, then each key and value behind its length.
std::string_view metadata_value(const Schema& schema, std::string_view key) {
  const char* cursor = schema.metadata;
  const auto length = [&] {
    const auto value = load<int32_t>(std::exchange(cursor, cursor + sizeof(int32_t)));
    return value >= 0 ? value : (malformed("metadata has a negative length"), 0);
  };
  const auto text = [&] {
    const int32_t size = length();
    return std::string_view(std::exchange(cursor, cursor + size), size);
  };
  for (int32_t pairs = cursor == nullptr ? 0 : length(); pairs > 0; --pairs) {
    const bool found = text() == key;
    if (const std::string_view value = text(); found) {
      return value;
    }
  }
  return {};
}

/// Reads the metadata of a fixed_shape_tensor, whose rows are stored as lists of `width`.
Column::Cell parse_cell(std::string_view json, int64_t width) {
  static Imported loads("json", "loads");
  const auto integers = [](py::handle list) {
    Dims numbers;
    for (const py::handle item : py::list(hold(list))) {
      numbers.push_back(PyLong_CheckExact(item.ptr()) ? PyLong_AsLongLong(item.ptr()) : -1);
      if (PyErr_Occurred() != nullptr) {
        throw py::error_already_set();
      }
    }
    return numbers;
  };
  Column::Cell cell;
  Dims order;
  try {
    const py::object fields = loads.get()(py::bytes(json));
    cell.shape = integers(fields["shape"]);
    order.resize(cell.shape.size());
    std::iota(order.begin(), order.end(), 0);
    const py::object permutation = fields.attr("get")("permutation");
    cell.permutation = permutation.is_none() ? order : integers(permutation);
  } catch (py::error_already_set& error) {
    if (!is_recoverable(error)) {
      throw;
    }
    raise_message(PyExc_ValueError, "malformed Arrow data: unreadable fixed_shape_tensor metadata",
                  &error);
  }
  int64_t size = 1;
  for (const int64_t extent : cell.shape) {
    size = extent >= 0 ? product(size, extent)
                       : (malformed("fixed_shape_tensor metadata has a bad shape"), 0);
  }
  if (size != width || !std::ranges::is_permutation(cell.permutation, order)) {
    malformed("fixed_shape_tensor metadata with shape ", tuple_text(cell.shape),
              " and permutation ", tuple_text(cell.permutation), " does not fit lists of ", width);
  }
  return cell;
}

void set_element(Column& column, Element element) {
  column.element = element;
  column.stride = size_of(element.type);  // That of bool is 1, which is also right for bits.
}

/// Takes a number from the front of `rest`, with the comma that follows it.
int32_t take_number(std::string_view& rest, std::string_view format) {
  int32_t number = 0;
  const auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), number);
  rest.remove_prefix(end - rest.data());
  if (error != std::errc() || !(rest.empty() || rest.starts_with(','))) {
    malformed("format '", format, "' has an invalid number");
  }
  rest.remove_prefix(rest.empty() ? 0 : 1);
  return number;
}

/// The format is "d:precision,scale", and then the width in bits unless that is 128.
void parse_decimal(Column& column, std::string_view format) {
  std::string_view rest = format.substr(2);
  take_number(rest, format);
  column.scale = take_number(rest, format);
  const int32_t bits = rest.empty() ? 128 : take_number(rest, format);
  if (bits != 32 && bits != 64 && bits != 128 && bits != 256) {
    malformed("format '", format, "' has no valid width");
  }
  column.form = Column::Form::Decimals;
  column.element = {c10::kByte};
  column.stride = bits / 8;
}

/// The integer type of a date, a time, a timestamp or a duration.
std::optional<ScalarType> temporal(std::string_view format) {
  if (format == "tdD" || format == "tts" || format == "ttm") {
    return c10::kInt;
  }
  const bool is_long = format == "tdm" || format == "ttu" || format == "ttn" ||
                       format.starts_with("ts") || format.starts_with("tD");
  return is_long ? std::optional(c10::kLong) : std::nullopt;
}

/// Reads times, decimals and strings, and leaves any other type as it is.
void parse_non_numeric(Column& column, std::string_view format) {
  column.is_utf8 = format == "u" || format == "U" || format == "vu";
  if (const std::optional<ScalarType> type = temporal(format)) {
    column.form = Column::Form::Numbers;
    set_element(column, {*type});
    const char unit = format.size() > 2 ? format[2] : '?';
    column.time_unit = unit == 'D' || unit == 's' ? std::string{unit} : std::string{unit, 's'};
  } else if (format.starts_with("d:")) {
    parse_decimal(column, format);
  } else if (format == "u" || format == "z" || format == "U" || format == "Z") {
    column.form = Column::Form::Strings;
    set_element(column, {format == "u" || format == "z" ? c10::kInt : c10::kLong});
  } else if (format == "vu" || format == "vz") {
    column.form = Column::Form::StringViews;
    column.element = {c10::kByte};
    column.stride = sizeof(StringView);
  } else if (format.starts_with("w:")) {
    std::string_view rest = format.substr(2);
    column.form = Column::Form::FixedBytes;
    column.element = {c10::kByte};
    column.stride = take_number(rest, format);
    if (column.stride < 0) {
      malformed("format '", format, "' has no valid width");
    }
  }
}

Column parse_node(const Schema& schema, int64_t depth) {
  validate_ndim(depth, Protocol::Arrow);
  require_stack();
  if (schema.format == nullptr) {
    malformed("format is NULL");
  }
  const std::string_view format = schema.format;
  const std::string_view extension = metadata_value(schema, "ARROW:extension:name");
  const std::optional<Element> number = primitive(format);
  Column column;
  column.format = format;
  constexpr std::array<std::string_view, 4> kKnownExtensions{
      "", "arrow.bool8", "arrow.fixed_shape_tensor", "lance.bfloat16"};
  column.is_unknown_extension =
      std::ranges::find(kKnownExtensions, extension) == kKnownExtensions.end();
  const auto add_children = [&](int64_t count) {
    require_children(schema, count);
    column.children.reserve(count);
    for (int64_t i = 0; i < count; ++i) {
      const Schema& child = *schema.children[i];
      column.children.emplace_back(parse_node(child, depth + 1)).name =
          child.name == nullptr ? "" : child.name;
    }
  };
  if (schema.dictionary != nullptr) {
    if (!number || !is_integer(number->type)) {
      malformed("expected integer codes for a dictionary, but found format '", format, "'");
    }
    column.form = Column::Form::Dictionary;
    set_element(column, *number);
    column.children.push_back(parse_node(*schema.dictionary, depth + 1));
  } else if (number) {
    column.form = Column::Form::Numbers;
    const bool byte_bools = extension == "arrow.bool8" && format == "c";
    set_element(column, byte_bools ? Element{c10::kBool, Encoding::LooseBool} : *number);
  } else if (format == "w:2" && extension == "lance.bfloat16") {
    column.form = Column::Form::Numbers;
    set_element(column, {c10::kBFloat16});
  } else if (format == "n") {
    column.form = Column::Form::Nulls;
    set_element(column, {c10::kDouble});
  } else if (format.starts_with("+w:")) {
    column.form = Column::Form::FixedList;
    const char* end = format.data() + format.size();
    if (std::from_chars(format.data() + 3, end, column.width).ptr != end || column.width < 0) {
      malformed("format '", format, "' has no valid list size");
    }
    if (extension == "arrow.fixed_shape_tensor") {
      column.cell = parse_cell(metadata_value(schema, "ARROW:extension:metadata"), column.width);
    }
    add_children(1);
  } else if (format == "+l" || format == "+L") {
    column.form = Column::Form::List;
    set_element(column, {format == "+l" ? c10::kInt : c10::kLong});
    add_children(1);
  } else if (format == "+vl" || format == "+vL") {
    column.form = Column::Form::ListView;
    set_element(column, {format == "+vl" ? c10::kInt : c10::kLong});
    add_children(1);
    Column& lengths = column.children.emplace_back();
    lengths.form = Column::Form::Numbers;
    set_element(lengths, column.element);
  } else if (format == "+r") {
    column.form = Column::Form::Runs;
    add_children(2);
    std::swap(column.children[0], column.children[1]);
    if (const Column& ends = column.children[1];
        ends.form != Column::Form::Numbers || !is_integer(ends.element.type)) {
      malformed("expected integers for the ends of runs, but found format '", ends.format, "'");
    }
  } else if (format == "+s") {
    column.form = Column::Form::Struct;
    add_children(schema.n_children);
    if (extension == "arrow.variable_shape_tensor") {
      column.tensor_metadata = metadata_value(schema, "ARROW:extension:metadata");
    }
  } else {
    parse_non_numeric(column, format);
  }
  return column;
}

}  // namespace

Column parse_schema(const Schema& schema) {
  return parse_node(schema, 1);
}

}  // namespace tde::arrow
