#include "sources/arrow_column.h"

#include <bit>
#include <charconv>
#include <numeric>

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

/// What an unsupported format is called, and what to do about it.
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

const std::byte* buffer(const Array& array, int64_t index) {
  if (array.n_buffers <= index || array.buffers == nullptr) {
    malformed("expected ", index + 1, " buffers, but n_buffers is ", array.n_buffers,
              array.buffers == nullptr ? " and buffers is NULL" : "");
  }
  return static_cast<const std::byte*>(array.buffers[index]);
}

int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > kMaxBytes) {
    malformed("a length or offset overflows");
  }
  return result;
}

}  // namespace

std::string_view format_of(const Schema& schema) {
  return schema.format != nullptr ? schema.format : (malformed("format is NULL"), "");
}

int64_t count_nulls(const Array& array, int64_t start, int64_t count) {
  if (array.length < 0 || array.offset < 0 || array.length > kMaxBytes ||
      array.offset > kMaxBytes) {
    malformed("length ", array.length, " or offset ", array.offset, " is out of range");
  }
  if (start + count > array.length) {
    malformed("expected a child of length ", start + count, " or more, but found ", array.length);
  }
  if (array.null_count == 0 || count == 0) {
    return 0;
  }
  const std::byte* validity = buffer(array, 0);
  if (validity == nullptr) {
    return array.null_count < 0
               ? 0
               : (malformed("null_count is positive, but the validity buffer is NULL"), 0);
  }
  // null_count may be unknown, or may count rows outside the slice.
  int64_t valid = 0;
  const int64_t end = array.offset + start + count;
  for (int64_t bit = array.offset + start; bit < end;) {
    if (bit % 8 == 0 && bit + 64 <= end) {
      valid += std::popcount(load<uint64_t>(validity + bit / 8));
      bit += 64;
    } else {
      valid += std::to_integer<int>(validity[bit / 8] >> (bit % 8)) & 1;
      ++bit;
    }
  }
  return count - valid;
}

void Column::parse_tensor(Level& level, std::string_view json) {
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
  Dims order;
  try {
    const py::object fields = loads.get()(py::bytes(json));
    level.tensor_shape = integers(fields["shape"]);
    order.resize(level.tensor_shape.size());
    std::iota(order.begin(), order.end(), 0);
    const py::object permutation = fields.attr("get")("permutation");
    level.permutation = permutation.is_none() ? order : integers(permutation);
  } catch (py::error_already_set& error) {
    if (!is_recoverable(error)) {
      throw;
    }
    raise_message(PyExc_ValueError, "malformed Arrow data: unreadable fixed_shape_tensor metadata",
                  &error);
  }
  int64_t size = 1;
  for (const int64_t extent : level.tensor_shape) {
    size = extent >= 0 ? product(size, extent)
                       : (malformed("fixed_shape_tensor metadata has a bad shape"), 0);
  }
  if (size != level.width || !std::ranges::is_permutation(level.permutation, order)) {
    malformed("fixed_shape_tensor metadata with shape ", tuple_text(level.tensor_shape),
              " and permutation ", tuple_text(level.permutation), " does not fit lists of ",
              level.width);
  }
  level.is_tensor = true;
}

std::optional<Column> Column::parse(const Schema& schema, std::string label, Refusal& refusal) {
  Column column;
  column.label_ = std::move(label);
  for (const Schema* node = &schema;; node = node->children[0]) {
    validate_ndim(std::ssize(column.levels_) + 1, Protocol::Arrow);
    column.encoded_ = node->dictionary != nullptr;
    const std::string_view format = format_of(column.encoded_ ? *node->dictionary : *node);
    const std::string_view extension = metadata_value(*node, "ARROW:extension:name");
    column.all_null_ = format == "n";
    if (const auto element = primitive(column.all_null_ ? "g" : format)) {
      const bool byte_bools = extension == "arrow.bool8" && format == "c";
      column.element_ = byte_bools ? Element{c10::kBool, Encoding::LooseBool} : *element;
      return column;
    }
    Level level;
    if (format.starts_with("+w:") && !column.encoded_) {
      const char* end = format.data() + format.size();
      if (std::from_chars(format.data() + 3, end, level.width).ptr != end || level.width < 0) {
        malformed("format '", format, "' has no valid list size");
      }
      if (extension == "arrow.fixed_shape_tensor") {
        parse_tensor(level, metadata_value(*node, "ARROW:extension:metadata"));
      }
    } else if ((format == "+l" || format == "+L") && !column.encoded_) {
      level.offset_size = format == "+l" ? 4 : 8;
    } else {
      const auto [name, advice] = explain(format);
      return refusal.unsupported(
          c10::str("Arrow's ", name, " type (format '", format, "')",
                   column.label_.empty() ? "" : " in column " + column.label_),
          advice);
    }
    require_children(*node, 1);
    column.levels_.push_back(std::move(level));
  }
}

/// Where row `start` of a list array begins in its child. Learns and checks a variable width.
int64_t Column::first_child_row(Level& level, const Array& array, int64_t start,
                                int64_t count) const {
  const int64_t first = array.offset + start;
  if (level.offset_size == 0) {
    return product(first, level.width);
  }
  const std::byte* offsets = buffer(array, 1);
  if (offsets == nullptr) {
    malformed("the offsets buffer of a list is NULL");
  }
  const auto offset = [&](int64_t row) {
    const std::byte* at = offsets + (first + row) * level.offset_size;
    const int64_t value = level.offset_size == 4 ? load<int32_t>(at) : load<int64_t>(at);
    return value >= 0 && value <= kMaxBytes ? value
                                            : (malformed("list offsets are out of range"), 0);
  };
  for (int64_t row = 0; row < count; ++row) {
    const int64_t width = offset(row + 1) - offset(row);
    if (width < 0) {
      malformed("list offsets decrease");
    }
    if (level.width >= 0 && width != level.width) {
      fail(PyExc_ValueError, "expected Arrow lists of equal length ", level.width,
           ", but found one of length ", width, "; pad the ragged lists first");
    }
    level.width = width;
  }
  return offset(0);
}

void Column::lay_out(Block& block, int64_t rows) const {
  // Built from the innermost level outward, then reversed.
  int64_t stride = element_.encoding == Encoding::Bits ? 1 : size_of(element_.type);
  for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
    const int64_t width = std::max<int64_t>(level->width, 0);
    if (level->is_tensor) {
      Dims physical(level->tensor_shape.size());
      for (int64_t d = std::ssize(physical) - 1, step = stride; d >= 0; --d) {
        physical[d] = std::exchange(step, product(step, level->tensor_shape[d]));
      }
      for (auto axis = level->permutation.rbegin(); axis != level->permutation.rend(); ++axis) {
        block.shape.push_back(level->tensor_shape[*axis]);
        block.strides.push_back(physical[*axis]);
      }
    } else {
      block.shape.push_back(width);
      block.strides.push_back(stride);
    }
    stride = product(stride, width);
  }
  block.shape.push_back(rows);
  block.strides.push_back(stride);
  std::ranges::reverse(block.shape);
  std::ranges::reverse(block.strides);
}

Dims Column::shape(int64_t rows) const {
  Block block;
  lay_out(block, rows);
  return block.shape;
}

std::optional<Block> Column::read(const Array& array, int64_t start, int64_t count) {
  const int64_t rows = count;
  const Array* node = &array;
  for (size_t depth = 0;; ++depth) {
    const bool at_leaf = depth == levels_.size();
    const int64_t nulls = at_leaf && all_null_ ? count : count_nulls(*node, start, count);
    nulls_ = std::min(nulls_ + nulls, kMaxBytes);
    if (count == 0 || nulls > 0) {
      return std::nullopt;
    }
    if (at_leaf) {
      break;
    }
    require_children(*node, 1);
    start = first_child_row(levels_[depth], *node, start, count);
    count = product(count, levels_[depth].width);
    node = node->children[0];
  }
  if (encoded_) {
    if (node->dictionary == nullptr) {
      malformed("dictionary is NULL");
    }
    nulls_ += count_nulls(*node->dictionary, 0, std::max<int64_t>(node->dictionary->length, 0));
    return std::nullopt;
  }
  Block block;
  block.element = element_;
  block.data = const_cast<std::byte*>(buffer(*node, 1));
  const int64_t first = node->offset + start;
  if (block.data != nullptr && element_.encoding == Encoding::Bits) {
    block.data += first / 8;
    block.element.detail = first % 8;
  } else if (block.data != nullptr) {
    block.data += product(first, size_of(element_.type));
  }
  lay_out(block, rows);
  validate(block, Protocol::Arrow);
  return block;
}

void Column::require_no_nulls() const {
  if (nulls_ > 0) {
    raise_nulls(nulls_, label_);
  }
}

}  // namespace tde::arrow
