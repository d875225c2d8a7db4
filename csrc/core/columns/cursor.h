// The one way through a Column: from some rows to their items, or to the values that they pick,
// whichever of Arrow's layouts holds them. It says nothing of what is done with each row.
#pragma once

#include <string_view>

#include "core/model/column.h"

namespace tde {

/// Some consecutive rows of one chunk of a column. A `row` is always counted from the chunk's
/// start.
struct Cursor {
  const Column* column = nullptr;  ///< Null for what lies inside a null row.
  size_t chunk = 0;
  int64_t first = 0;
  int64_t count = 0;

  static Cursor over(const Column& column, size_t chunk) {
    return {&column, chunk, 0, column.chunks[chunk].length};
  }
  [[nodiscard]] const Chunk& stored() const { return column->chunks[chunk]; }
  [[nodiscard]] int64_t end() const { return first + count; }
  [[nodiscard]] Cursor part(int64_t skipped, int64_t length) const {
    return {column, chunk, first + skipped, length};
  }
  [[nodiscard]] Cursor in_child(int64_t start, int64_t length) const {
    return {column->children.data(), chunk, start, length};
  }

  // These two see only this level, and not the nulls behind a code or inside a list.
  [[nodiscard]] bool is_null(int64_t row) const;
  [[nodiscard]] int64_t count_nulls() const;

  /// The items of a list, or the one row that a code or a run picks. The row is not null.
  [[nodiscard]] Cursor inside(int64_t row) const;
  /// Follows a row through any dictionaries and runs, to the row that stores it.
  [[nodiscard]] Cursor resolve(int64_t row) const;
  /// Whether they are lists with no nulls, whose items follow one another.
  [[nodiscard]] bool are_plain_lists() const {
    return column->is_list() && stored().validity == nullptr;
  }
  /// All the items of a List's or a FixedList's rows.
  [[nodiscard]] Cursor items() const;

  /// The lengths of the shortest and the longest of a List's rows, of which there are some.
  [[nodiscard]] std::pair<int64_t, int64_t> length_range() const;

  /// The numbers of a leaf, whether or not they are null.
  [[nodiscard]] Block numbers() const;
  /// The bytes of a string, or those that store a number. The row is not null.
  [[nodiscard]] std::string_view bytes(int64_t row) const;

  /// For rows that are lists, even behind codes: calls `visit(i, items)` for the i-th of them.
  template <class Visitor>
  void for_each_list(Visitor visit) const {
    const auto by_offsets = [&, rows = *this]<class Offset>(Offset) {
      const auto base = load<Offset>(rows.stored().data);
      const std::byte* next = rows.stored().data + rows.first * sizeof(Offset);
      for (int64_t i = 0, start = load<Offset>(next); i < rows.count; ++i) {
        const int64_t stop = load<Offset>(next += sizeof(Offset));
        visit(i, rows.in_child(start - base, stop - start));
        start = stop;
      }
    };
    if (count > 0 && column->form == Column::Form::List && are_plain_lists()) {
      return column->element.type == ScalarType::Int ? by_offsets(int32_t{})
                                                     : by_offsets(int64_t{});
    }
    for (int64_t i = 0; i < count; ++i) {
      const Cursor list = resolve(first + i);
      visit(i, list.column == nullptr ? list : list.inside(list.first));
    }
  }

  /// Calls `visit(inner, times)` for each stretch of the first child that the rows consist of, in
  /// order, where it comes `times` times in a row. A null row is a stretch with no column.
  template <class Visitor>
  void for_each_stretch(Visitor visit) const {
    const Cursor rows = *this;
    const Chunk own = stored();
    if (column->is_list() && count_nulls() == 0) {
      visit(items(), 1);
    } else if (column->form == Column::Form::Runs) {
      const Column& ends = column->children[1];
      visit_word(ends.stride, [&, data = ends.chunks[chunk].data]<class End>(End) {
        for (int64_t row = rows.first, run = run_of(row); row < rows.end(); ++run) {
          const int64_t start = row;
          row = std::min(rows.end(),
                         static_cast<int64_t>(load<End>(data + run * sizeof(End))) - own.first);
          visit(rows.in_child(run, 1), row - start);
        }
      });
    } else if (column->form == Column::Form::Dictionary) {
      visit_word(column->stride, [&]<class Code>(Code) {
        for (int64_t row = rows.first; row < rows.end(); ++row) {
          visit(own.lacks(row) ? Cursor()
                               : rows.in_child(load<Code>(own.data + row * sizeof(Code)), 1),
                1);
        }
      });
    } else {
      for (int64_t row = first; row < rows.end(); ++row) {
        visit(own.lacks(row) ? Cursor() : inside(row), 1);
      }
    }
  }

 private:
  [[nodiscard]] int64_t run_of(int64_t row) const;
};

/// Whether any level of a chunk stores a null, be it in a part that no row picks.
bool stores_nulls(const Column& column, size_t chunk);

}  // namespace tde
