#include "sources/expand.h"

#include <c10/core/CPUAllocator.h>

#include "copy/engine.h"
#include "core/memory/placement.h"
#include "core/model/array_view.h"

namespace tde {
namespace {

using Form = Column::Form;

/// Calls `visit(first, count, times)` for each stretch of the first child that the rows
/// [first, first + count) of one chunk consist of, in order. The stretch comes `times` times in a
/// row.
template <class Visitor>
void for_each_stretch(const Column& column, size_t index, int64_t first, int64_t count,
                      Visitor visit) {
  const Chunk& chunk = column.chunks[index];
  const int64_t end = first + count;
  if (column.form == Form::FixedList) {
    visit(first * column.width, count * column.width, 1);
  } else if (column.form == Form::List) {
    const int64_t start = column.integer(chunk, first);
    visit(start - column.integer(chunk, 0), column.integer(chunk, end) - start, 1);
  } else if (column.form == Form::Runs) {
    const Column& ends = column.children[1];
    const auto end_of = [&](int64_t run) {
      return ends.integer(ends.chunks[index], run) - chunk.first;
    };
    for (int64_t run = column.run_of(index, first); first < end; first = end_of(run++)) {
      visit(run, 1, std::min(end, end_of(run)) - first);
    }
  } else {
    for (int64_t row = first; row < end; ++row) {
      visit(column.integer(chunk, row), column.form == Form::ListView ? column.width : 1, 1);
    }
  }
}

void require_equal_width(Column& list, size_t index, int64_t first, int64_t count) {
  const Chunk& chunk = list.chunks[index];
  const Column* lengths = list.form == Form::ListView ? &list.children[1] : nullptr;
  for (int64_t row = first; row < first + count; ++row) {
    const int64_t width = lengths != nullptr
                              ? lengths->integer(lengths->chunks[index], row)
                              : list.integer(chunk, row + 1) - list.integer(chunk, row);
    if (list.width >= 0 && width != list.width) {
      fail(PyExc_ValueError, "expected Arrow lists of equal length ", list.width,
           ", but found one of length ", width,
           "; pad the ragged lists with pad(), or join them with pack()");
    }
    list.width = width;
  }
}

/// It stops at the first level that has nulls, as what lies under a null row is arbitrary.
int64_t measure_rows(Column& column, size_t index, int64_t first, int64_t count) {
  int64_t nulls = column.count_nulls(column.chunks[index], first, count);
  if (nulls > 0 || count == 0 || !(column.is_list() || column.is_indirect())) {
    return nulls;
  }
  if (column.form == Form::List || column.form == Form::ListView) {
    require_equal_width(column, index, first, count);
  }
  Column& child = column.children.front();
  if (child.form == Form::Numbers && child.chunks[index].validity == nullptr) {
    return 0;
  }
  for_each_stretch(column, index, first, count, [&](int64_t start, int64_t length, int64_t times) {
    const int64_t each = measure_rows(child, index, start, length);
    nulls = each > (kMaxBytes - nulls) / times ? kMaxBytes : nulls + each * times;
  });
  return nulls;
}

/// Writes the numbers of some rows at `out`, and returns where they end.
std::byte* decode_rows(const Column& column, size_t index, int64_t first, int64_t count,
                       std::byte* out) {
  const Chunk& chunk = column.chunks[index];
  if (count == 0) {
    return out;
  }
  if (column.form == Form::Numbers && column.element.encoding == Encoding::Bits) {
    Element bits = column.element;
    bits.detail = chunk.first + first;
    copy::unpack(out, chunk.data, 0, {0, 1}, {1, count}, bits);
    return out + count;
  }
  if (column.form == Form::Numbers) {
    std::memcpy(out, chunk.data + first * column.stride, count * column.stride);
    return out + count * column.stride;
  }
  const Column& child = column.children.front();
  const bool picks_numbers = column.form == Form::Dictionary || column.form == Form::Runs;
  if (picks_numbers && child.form == Form::Numbers && child.element.encoding != Encoding::Bits) {
    // The usual case, in which each row is one number, gets a loop of its own.
    return visit_word(child.stride, [&]<class Word>(Word) {
      const std::byte* values = child.chunks[index].data;
      std::byte* next = out;
      for_each_stretch(column, index, first, count,
                       [&](int64_t row, int64_t /*count*/, int64_t times) {
                         const auto word = load<Word>(values + row * sizeof(Word));
                         for (; times > 0; --times, next += sizeof(Word)) {
                           store(next, word);
                         }
                       });
      return next;
    });
  }
  for_each_stretch(column, index, first, count, [&](int64_t start, int64_t length, int64_t times) {
    for (; times > 0; --times) {
      out = decode_rows(child, index, start, length, out);
    }
  });
  return out;
}

/// The type that `column` has once it is decoded, with no chunks.
Column decoded_type(const Column& column) {
  if (column.form == Form::Dictionary || column.form == Form::Runs) {
    return decoded_type(column.children.front());
  }
  Column plain;
  plain.form = column.children.empty() ? Form::Numbers : Form::FixedList;
  plain.element = {column.element.type, column.element.encoding == Encoding::Bits
                                            ? Encoding::Native
                                            : column.element.encoding};
  plain.stride = column.stride;
  plain.width = std::max<int64_t>(column.width, 0);
  plain.cell = column.cell;
  if (!column.children.empty()) {
    plain.children.push_back(decoded_type(column.children.front()));
  }
  return plain;
}

void add_plain_chunk(Column& plain, const std::byte* data, int64_t rows) {
  plain.chunks.push_back({.data = plain.is_list() ? nullptr : data, .length = rows});
  if (plain.is_list()) {
    add_plain_chunk(plain.children.front(), data, rows * plain.width);
  }
}

}  // namespace

int64_t measure(Column& column) {
  int64_t nulls = 0;
  for (size_t index = 0; index < column.chunks.size(); ++index) {
    nulls =
        std::min(nulls + measure_rows(column, index, 0, column.chunks[index].length), kMaxBytes);
  }
  return nulls;
}

bool needs_decoding(const Column& column) {
  return column.is_indirect() || (column.is_list() && needs_decoding(column.children.front()));
}

c10::DataPtr decode(Column& column, bool keep_chunks) {
  Column plain = decoded_type(column);
  plain.name = column.name;
  int64_t bytes = Parts(plain).row_stride();
  if (__builtin_mul_overflow(bytes, column.rows(), &bytes) || bytes > kMaxBytes) {
    fail(PyExc_ValueError, "the size of ", column.rows(), " decoded rows overflows");
  }
  c10::DataPtr memory = c10::GetCPUAllocator()->allocate(bytes);
  advise_huge_pages(memory.get(), bytes);
  auto* out = static_cast<std::byte*>(memory.get());
  if (!keep_chunks) {
    add_plain_chunk(plain, out, column.rows());
  }
  for (size_t index = 0; index < column.chunks.size(); ++index) {
    const int64_t rows = column.chunks[index].length;
    if (keep_chunks) {
      add_plain_chunk(plain, out, rows);
    }
    const auto write = [&] { out = decode_rows(column, index, 0, bytes == 0 ? 0 : rows, out); };
    bytes < copy::kLargeTraffic ? write() : without_gil(write);
  }
  column = std::move(plain);
  return memory;
}

}  // namespace tde
