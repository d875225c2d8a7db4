#include "sources/arrow/buffers.h"

namespace tde::arrow {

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

const std::byte* validity_from(const Array& array, int64_t first) {
  const std::byte* validity = array.null_count == 0 ? nullptr : buffer(array, 0);
  if (validity == nullptr && array.null_count > 0) {
    malformed("null_count is positive, but the validity buffer is NULL");
  }
  return validity == nullptr ? nullptr : validity + first / 8;
}

const std::byte* data_from(const Column& column, const Array& array, int64_t first, int64_t count,
                           int64_t index) {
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

const std::byte* heap_of(const Column& strings, const Array& array, int64_t end) {
  // The interface does not give the size of the heap: the array's last offset implies it.
  const int64_t size =
      strings.integer({.data = data_from(strings, array, array.offset + array.length, 1)}, 0);
  const std::byte* heap = buffer(array, 2);
  if (end > size || (heap == nullptr && end > 0)) {
    malformed("string offsets reach ", end, ", past their ", heap == nullptr ? 0 : size, " bytes");
  }
  return heap;
}

Stretch runs_over(const Column& runs, const Array& array, Stretch entries) {
  require_children(array, 2);
  const Column& ends = runs.children[1];
  const Array& stored = *array.children[0];
  require_rows(stored, 0, 0);
  const int64_t count = std::min(stored.length, array.children[1]->length);
  const Chunk all{.data = count > 0 ? data_from(ends, stored, stored.offset, count) : nullptr};
  int64_t first = 0;
  for (int64_t after = count; first < after;) {
    const int64_t middle = first + (after - first) / 2;
    if (ends.integer(all, middle) <= entries.start) {
      first = middle + 1;
    } else {
      after = middle;
    }
  }
  // The end of the run before the first is read too, as it is where the first starts.
  int64_t run = std::max<int64_t>(first - 1, 0);
  for (int64_t end = 0; end < entries.end(); ++run) {
    if (run >= count) {
      malformed("expected runs and their values to cover ", entries.end(), " rows");
    }
    const int64_t start = std::exchange(end, ends.integer(all, run));
    if (start >= end) {
      malformed("the ends of runs do not increase");
    }
  }
  return {first, run - first};
}

}  // namespace tde::arrow
