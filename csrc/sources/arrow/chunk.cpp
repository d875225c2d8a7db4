#include "sources/arrow/chunk.h"

namespace tde::arrow {
namespace {

template <class Offset>
bool are_ordered(const Chunk& chunk) {
  Offset decreases = 0;
  for (int64_t row = 0; row < chunk.length; ++row) {
    const std::byte* at = chunk.data + row * sizeof(Offset);
    decreases |= static_cast<Offset>(load<Offset>(at) > load<Offset>(at + sizeof(Offset)));
  }
  return decreases == 0;
}

/// For the last chunk of a List or of Strings.
void require_ordered_offsets(const Column& column) {
  const Chunk& chunk = column.chunks.back();
  const char* what = column.form == Column::Form::List ? "list" : "string";
  if (!(column.stride == 4 ? are_ordered<int32_t>(chunk) : are_ordered<int64_t>(chunk))) {
    int64_t row = 0;
    while (row + 1 < chunk.length && column.integer(chunk, row) <= column.integer(chunk, row + 1)) {
      ++row;
    }
    malformed(what, " offsets decrease at row ", column.rows() - chunk.length + row);
  }
  if (column.integer(chunk, 0) < 0 || column.integer(chunk, chunk.length) > kMaxBytes) {
    malformed(what, " offsets are out of range");
  }
}

void add_heap(Column& strings, const Array& array) {
  require_ordered_offsets(strings);
  const Chunk& chunk = strings.chunks.back();
  const std::byte* heap = heap_of(strings, array, strings.integer(chunk, chunk.length));
  strings.heaps.resize(strings.chunks.size());
  strings.heaps.back().push_back(heap);
}

/// The heaps of views follow the views themselves, and a last buffer has their sizes.
void add_view_heaps(Column& views, const Array& array, Arena& arena) {
  const std::byte* sizes = buffer(array, std::max<int64_t>(array.n_buffers, 3) - 1);
  const int64_t count = array.n_buffers - 3;
  if (count > 0 && sizes == nullptr) {
    malformed("the sizes of the buffers of string views are NULL");
  }
  const auto is_inside = [&](const StringView& view) {
    return view.size >= 0 && view.heap >= 0 && view.heap < count &&
           array.buffers[2 + int64_t{view.heap}] != nullptr && view.offset >= 0 &&
           int64_t{view.offset} + view.size <= load<int64_t>(sizes + view.heap * sizeof(int64_t));
  };
  views.heaps.resize(views.chunks.size());
  auto& heaps = views.heaps.back();
  Chunk& chunk = views.chunks.back();
  // A slice has all the heaps of its source. If they outnumber its rows, each row gets its own.
  StringView* renumbered = count > chunk.length ? arena.make<StringView>(chunk.length) : nullptr;
  for (int64_t heap = 0; heap < count && renumbered == nullptr; ++heap) {
    heaps.push_back(buffer(array, 2 + heap));
  }
  for (int64_t row = 0; row < chunk.length; ++row) {
    const auto view = load<StringView>(chunk.data + row * sizeof(StringView));
    const bool is_inline = view.size >= 0 && view.size <= StringView::kLongestInline;
    if (!is_inline && !is_inside(view) && !chunk.lacks(row)) {
      malformed("the string view at row ", views.rows() - chunk.length + row,
                " lies outside its buffers");
    }
    if (renumbered != nullptr && !chunk.lacks(row)) {
      renumbered[row] = view;
      if (!is_inline) {
        renumbered[row].heap = static_cast<int32_t>(heaps.size());
        heaps.push_back(buffer(array, 2 + int64_t{view.heap}));
      }
    }
  }
  if (renumbered != nullptr) {
    chunk.data = reinterpret_cast<const std::byte*>(renumbered);
  }
}

/// One more than the highest code of a dictionary, null or not. It is out of range if one is
/// negative.
int64_t reach_of_codes(const Column& dictionary, const Chunk& chunk) {
  return visit_word(dictionary.stride, [&]<class Word>(Word) {
    Word highest = 0;
    for (int64_t row = 0; row < chunk.length; ++row) {
      highest = std::max(highest, load<Word>(chunk.data + row * sizeof(Word)));
    }
    return highest < std::numeric_limits<Word>::max() / 2 ? static_cast<int64_t>(highest) + 1
                                                          : std::numeric_limits<int64_t>::max();
  });
}

/// What the rows of a dictionary or list view pick.
struct Usage {
  int64_t reach = 0;  ///< No value from here on is picked.
  int64_t count = 0;  ///< How many are picked, each as often as it is.
};

/// Raises unless each row of a dictionary or list view lies inside its `limit` values. What a null
/// row holds is arbitrary.
Usage require_rows_inside(const Column& column, int64_t limit) {
  const Chunk& chunk = column.chunks.back();
  if (column.picks_rows()) {
    if (const int64_t reach = reach_of_codes(column, chunk); reach <= limit) {
      return {reach, chunk.length};
    }
  }
  Usage usage;
  for (int64_t row = 0; row < chunk.length; ++row) {
    if (chunk.lacks(row)) {
      continue;
    }
    const Stretch pick = picked_by(column, row);
    if (pick.start < 0 || pick.count < 0 || pick.count > limit - pick.start) {
      malformed("row ", row, " of a ", column.picks_rows() ? "dictionary" : "list view",
                " lies outside its ", limit, " values");
    }
    usage = {std::max(usage.reach, pick.end()), std::min(usage.count + pick.count, kMaxBytes)};
  }
  return usage;
}

void append_rows(Column& column, const Array& array, int64_t start, int64_t count, Arena& arena);

/// Appends the values of the last chunk of a dictionary or list view, at a cost that is bounded by
/// what its rows pick.
void append_values(Column& column, const Array& values, Arena& arena) {
  require_rows(values, 0, 0);
  Column& child = column.children[0];
  const Usage usage = require_rows_inside(column, values.length);
  // Checking a flat value where it lies is far cheaper than gathering it. A list may hold any
  // number.
  const int64_t checks_per_copy = child.children.empty() ? 32 : 2;
  if (usage.reach / checks_per_copy <= usage.count) {
    return append_rows(child, values, 0, usage.reach, arena);
  }
  const Picked picked = keep_picked(column, values, arena);
  append_rows(child, picked.gathered != nullptr ? *picked.gathered : values, picked.rows.start,
              picked.rows.count, arena);
}

void append_nothing(Column& column) {
  column.chunks.emplace_back();
  std::ranges::for_each(column.children, append_nothing);
}

/// Appends the rows [start, start + count) of `array`, and the rows of its children that they use.
void append_rows(Column& column, const Array& array, int64_t start, int64_t count, Arena& arena) {
  using Form = Column::Form;
  require_rows(array, start, count);
  if (count == 0) {
    return append_nothing(column);
  }
  const int64_t first = array.offset + start;
  Chunk& chunk = column.chunks.emplace_back(Chunk{.first = first % 8, .length = count});
  if (column.form == Form::Nulls || column.form == Form::Opaque) {
    return;
  }
  if (column.form == Form::Runs) {
    chunk.first = first;
    const Stretch runs = runs_over(column, array, {first, count});
    append_rows(column.children[0], *array.children[1], runs.start, runs.count, arena);
    return append_rows(column.children[1], *array.children[0], runs.start, runs.count, arena);
  }
  chunk.validity = validity_from(array, first);
  if (column.is_list() || column.form == Form::Struct) {
    require_children(array, std::ssize(column.children));
  }
  switch (column.form) {
    case Form::FixedList:
      return append_rows(column.children[0], *array.children[0], product(first, column.width),
                         product(count, column.width), arena);
    case Form::List: {
      chunk.data = data_from(column, array, first, count + 1);
      require_ordered_offsets(column);
      const int64_t begin = column.integer(chunk, 0);
      return append_rows(column.children[0], *array.children[0], begin,
                         column.integer(chunk, count) - begin, arena);
    }
    case Form::Struct:
      for (size_t i = 0; i < column.children.size(); ++i) {
        append_rows(column.children[i], *array.children[i], first, count, arena);
      }
      return;
    case Form::Dictionary:
      if (array.dictionary == nullptr) {
        malformed("dictionary is NULL");
      }
      chunk.data = data_from(column, array, first, count);
      return append_values(column, *array.dictionary, arena);
    case Form::ListView:
      require_children(array, 1);
      chunk.data = data_from(column, array, first, count);
      column.children[1].chunks.push_back(
          {.data = data_from(column, array, first, count, 2), .length = count});
      return append_values(column, *array.children[0], arena);
    case Form::Strings:
      chunk.data = data_from(column, array, first, count + 1);
      return add_heap(column, array);
    case Form::StringViews:
      chunk.data = data_from(column, array, first, count);
      return add_view_heaps(column, array, arena);
    default:
      chunk.data = data_from(column, array, first, count);
  }
}

}  // namespace

void append_chunk(Column& column, const Array& array, Arena& arena) {
  require_rows(array, 0, 0);
  if (array.length > 0) {
    append_rows(column, array, 0, array.length, arena);
  }
}

}  // namespace tde::arrow
