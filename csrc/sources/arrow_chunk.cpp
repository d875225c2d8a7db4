#include "sources/arrow_chunk.h"

namespace tde::arrow {
namespace {

const std::byte* buffer(const Array& array, int64_t index) {
  if (array.n_buffers <= index || array.buffers == nullptr) {
    malformed("expected ", index + 1, " buffers, but n_buffers is ", array.n_buffers,
              array.buffers == nullptr ? " and buffers is NULL" : "");
  }
  return static_cast<const std::byte*>(array.buffers[index]);
}

void require_rows(const Array& array, int64_t start, int64_t count) {
  if (array.length < 0 || array.offset < 0 || array.length > kMaxBytes ||
      array.offset > kMaxBytes) {
    malformed("length ", array.length, " or offset ", array.offset, " is out of range");
  }
  if (start + count > array.length) {
    malformed("expected a child of length ", start + count, " or more, but found ", array.length);
  }
}

/// The byte that holds the validity bit of entry `first`, or null if there can be no nulls. The
/// producer's null_count says no more than that: it may be unknown, or count rows outside a slice.
const std::byte* validity_from(const Array& array, int64_t first) {
  const std::byte* validity = array.null_count == 0 ? nullptr : buffer(array, 0);
  if (validity == nullptr && array.null_count > 0) {
    malformed("null_count is positive, but the validity buffer is NULL");
  }
  return validity == nullptr ? nullptr : validity + first / 8;
}

/// The address of entry `first` of an array's numbers, offsets or codes, of which `count` are used.
const std::byte* data_from(const Column& column, const Array& array, int64_t first, int64_t count,
                           int64_t index = 1) {
  Block block{
      const_cast<std::byte*>(buffer(array, index)), {count}, {column.stride}, column.element};
  if (block.data == nullptr && column.form == Column::Form::List) {
    malformed("the offsets buffer of a list is NULL");
  }
  if (column.stride == 0) {
    return block.data;  // Fixed binary of width 0 needs no buffer.
  }
  if (block.data != nullptr) {
    block.data +=
        column.element.encoding == Encoding::Bits ? first / 8 : product(first, column.stride);
  }
  validate(block, Protocol::Arrow);
  return block.data;
}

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

/// The interface does not give the size of the heap: the array's last offset implies it.
void add_heap(Column& strings, const Array& array) {
  require_ordered_offsets(strings);
  const Chunk& chunk = strings.chunks.back();
  const int64_t end = strings.integer(chunk, chunk.length);
  const int64_t size =
      strings.integer({.data = data_from(strings, array, array.offset + array.length, 1)}, 0);
  const std::byte* heap = buffer(array, 2);
  if (end > size || (heap == nullptr && end > 0)) {
    malformed("string offsets reach ", end, ", past their ", heap == nullptr ? 0 : size, " bytes");
  }
  strings.heaps.resize(strings.chunks.size());
  strings.heaps.back().push_back(heap);
}

/// The heaps of views follow the views themselves, and a last buffer has their sizes.
void add_view_heaps(Column& views, const Array& array) {
  const std::byte* sizes = buffer(array, std::max<int64_t>(array.n_buffers, 3) - 1);
  const int64_t count = array.n_buffers - 3;
  if (count > 0 && sizes == nullptr) {
    malformed("the sizes of the buffers of string views are NULL");
  }
  views.heaps.resize(views.chunks.size());
  auto& heaps = views.heaps.back();
  for (int64_t heap = 0; heap < count; ++heap) {
    heaps.push_back(buffer(array, 2 + heap));
  }
  const auto is_inside = [&](const StringView& view) {
    return view.size >= 0 && view.heap >= 0 && view.heap < count && heaps[view.heap] != nullptr &&
           view.offset >= 0 &&
           int64_t{view.offset} + view.size <= load<int64_t>(sizes + view.heap * sizeof(int64_t));
  };
  const Chunk& chunk = views.chunks.back();
  for (int64_t row = 0; row < chunk.length; ++row) {
    const auto view = load<StringView>(chunk.data + row * sizeof(StringView));
    const bool is_inline = view.size >= 0 && view.size <= StringView::kLongestInline;
    if (!is_inline && !is_inside(view) && !chunk.lacks(row)) {
      malformed("the string view at row ", views.rows() - chunk.length + row,
                " lies outside its buffers");
    }
  }
}

/// Whether every code of a dictionary, null or not, is below `limit`. A negative one is not.
bool are_codes_below(const Column& dictionary, const Chunk& chunk, int64_t limit) {
  return visit_word(dictionary.stride, [&]<class Word>(Word) {
    Word highest = 0;
    for (int64_t row = 0; row < chunk.length; ++row) {
      highest = std::max(highest, load<Word>(chunk.data + row * sizeof(Word)));
    }
    return highest <= std::numeric_limits<Word>::max() / 2 && std::cmp_less(highest, limit);
  });
}

/// Raises unless each row of a dictionary or list view lies inside its child. What a null row holds
/// is arbitrary.
void require_rows_inside(const Column& column) {
  const Chunk& chunk = column.chunks.back();
  const int64_t limit = column.children[0].chunks.back().length;
  const Column* lengths = column.form == Column::Form::ListView ? &column.children[1] : nullptr;
  if (lengths == nullptr && are_codes_below(column, chunk, limit)) {
    return;
  }
  for (int64_t row = 0; row < chunk.length; ++row) {
    const int64_t start = column.integer(chunk, row);
    const int64_t length = lengths != nullptr ? lengths->integer(lengths->chunks.back(), row) : 1;
    if ((start < 0 || length < 0 || length > limit - start) && !chunk.lacks(row)) {
      malformed("row ", row, " of a ", lengths != nullptr ? "list view" : "dictionary",
                " lies outside its ", limit, " values");
    }
  }
}

void require_runs_cover(const Column& runs) {
  const Column& ends = runs.children[1];
  const Chunk& stored = ends.chunks.back();
  int64_t end = 0;
  for (int64_t run = 0; run < stored.length; ++run) {
    if (std::exchange(end, ends.integer(stored, run)) >= ends.integer(stored, run)) {
      malformed("the ends of runs do not increase");
    }
  }
  const Chunk& chunk = runs.chunks.back();
  if (end < chunk.first + chunk.length || runs.children[0].chunks.back().length < stored.length) {
    malformed("expected runs and their values to cover ", chunk.first + chunk.length, " rows");
  }
}

void append_rows(Column& column, const Array& array, int64_t start, int64_t count);

void append_whole(Column& column, const Array& array) {
  require_rows(array, 0, 0);
  append_rows(column, array, 0, array.length);
}

void append_nothing(Column& column) {
  column.chunks.emplace_back();
  std::ranges::for_each(column.children, append_nothing);
}

/// Appends the rows [start, start + count) of `array`, and the rows of its children that they use.
void append_rows(Column& column, const Array& array, int64_t start, int64_t count) {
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
    require_children(array, 2);
    chunk.first = first;
    append_whole(column.children[0], *array.children[1]);
    append_whole(column.children[1], *array.children[0]);
    return require_runs_cover(column);
  }
  chunk.validity = validity_from(array, first);
  if (column.is_list() || column.form == Form::Struct) {
    require_children(array, std::ssize(column.children));
  }
  switch (column.form) {
    case Form::FixedList:
      return append_rows(column.children[0], *array.children[0], product(first, column.width),
                         product(count, column.width));
    case Form::List: {
      chunk.data = data_from(column, array, first, count + 1);
      require_ordered_offsets(column);
      const int64_t begin = column.integer(chunk, 0);
      return append_rows(column.children[0], *array.children[0], begin,
                         column.integer(chunk, count) - begin);
    }
    case Form::Struct:
      for (size_t i = 0; i < column.children.size(); ++i) {
        append_rows(column.children[i], *array.children[i], first, count);
      }
      return;
    case Form::Dictionary:
      if (array.dictionary == nullptr) {
        malformed("dictionary is NULL");
      }
      chunk.data = data_from(column, array, first, count);
      append_whole(column.children[0], *array.dictionary);
      return require_rows_inside(column);
    case Form::ListView:
      require_children(array, 1);
      chunk.data = data_from(column, array, first, count);
      append_whole(column.children[0], *array.children[0]);
      column.children[1].chunks.push_back(
          {.data = data_from(column, array, first, count, 2), .length = count});
      return require_rows_inside(column);
    case Form::Strings:
      chunk.data = data_from(column, array, first, count + 1);
      return add_heap(column, array);
    case Form::StringViews:
      chunk.data = data_from(column, array, first, count);
      return add_view_heaps(column, array);
    default:
      chunk.data = data_from(column, array, first, count);
  }
}

}  // namespace

void append_chunk(Column& column, const Array& array) {
  require_rows(array, 0, 0);
  if (array.length > 0) {
    append_rows(column, array, 0, array.length);
  }
}

}  // namespace tde::arrow
