// Steps from rows of lists to their items, whichever of Arrow's layouts holds them.
#pragma once

#include "core/columns/decoder.h"

namespace tde {

inline bool has_list_rows(const Column& column) {
  return column.is_list() || column.form == Column::Form::ListView;
}

/// The column under any dictionaries and runs.
inline const Column& stored_column(const Column& column) {
  const Column* level = &column;
  while (level->is_indirect() && !has_list_rows(*level)) {
    level = &level->children.front();
  }
  return *level;
}

/// All the items of some rows of a List or FixedList.
inline Stretch all_items(Stretch rows, size_t chunk) {
  const Column& lists = *rows.column;
  if (lists.form == Column::Form::FixedList || rows.count == 0) {
    return {&lists.children.front(), rows.first * lists.width * int64_t{rows.count > 0},
            rows.count * lists.width};
  }
  const Chunk& offsets = lists.chunks[chunk];
  const int64_t start = lists.integer(offsets, rows.first);
  return {&lists.children.front(), start - lists.integer(offsets, 0),
          lists.integer(offsets, rows.first + rows.count) - start};
}

inline bool are_plain_lists(const Column& column, size_t chunk) {
  return column.is_list() && column.chunks[chunk].validity == nullptr;
}

/// The items of one row of lists, with no column if the row is null.
inline Stretch items_or_null(const Column& lists, size_t chunk, int64_t row) {
  const Stretch stored = resolve_row(lists, chunk, row);
  if (stored.count == 0) {
    return {nullptr, 0, 0};
  }
  const auto [start, length] = stored.column->rows_inside(chunk, stored.first);
  return {&stored.column->children.front(), start, length};
}

/// Calls `visit(i, items)` with the items_or_null() of each of `rows` in turn.
template <class Visitor>
void for_each_row(Stretch rows, size_t chunk, Visitor visit) {
  const Column& lists = *rows.column;
  const auto by_offsets = [&]<class Offset>(Offset) {
    const std::byte* const offsets = lists.chunks[chunk].data;
    const auto base = load<Offset>(offsets);
    const std::byte* next = offsets + rows.first * sizeof(Offset);
    for (int64_t i = 0, start = load<Offset>(next); i < rows.count; ++i) {
      const int64_t end = load<Offset>(next += sizeof(Offset));
      visit(i, Stretch{lists.children.data(), start - base, end - start});
      start = end;
    }
  };
  if (lists.form == Column::Form::List && rows.count > 0 && are_plain_lists(lists, chunk)) {
    return lists.element.type == ScalarType::Int ? by_offsets(int32_t{}) : by_offsets(int64_t{});
  }
  for (int64_t i = 0; i < rows.count; ++i) {
    visit(i, items_or_null(lists, chunk, rows.first + i));
  }
}

}  // namespace tde
