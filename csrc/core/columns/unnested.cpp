#include "core/columns/unnested.h"

#include <ranges>

namespace tde {

std::vector<const Column*> list_levels(const Column& column) {
  std::vector<const Column*> levels;
  for (const Column* level = &column; level->has_lists(); level = &level->children.front()) {
    if (level->is_list_level()) {
      levels.push_back(level);
    }
  }
  return levels;
}

Unnested::Unnested(const Column& column, Locator locate) : count_(column.rows()), locate_(locate) {
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    stretches_.push_back(Cursor::over(column, chunk));
  }
}

Unnested Unnested::to_leaf(const Column& column, Locator locate) {
  Unnested values(column, locate);
  for (const Column* level : list_levels(column)) {
    values.descend(level->form == Column::Form::FixedList ? level->width : -1);
    values.levels_.back().cell = level->cell;
  }
  return values;
}

void Unnested::descend(int64_t width) {
  ListLevel level{std::exchange(count_, 0), width};
  std::vector<Cursor> inner;
  int64_t row = 0;
  const auto add = [&](int64_t /*i*/, Cursor items) {
    if (items.column == nullptr) {
      level.validity.clear(row, level.rows);
      items.count = std::max<int64_t>(width, 0);
    } else if (width >= 0 && items.count != width) {
      fail(PyExc_ValueError, "expected lists of equal length ", width, ", but found ", items.count,
           " values at ", where(row), "; for ragged rows, give this key pad or pack in fields");
    }
    if (Cursor* last = inner.empty() ? nullptr : &inner.back();
        last != nullptr && last->column == items.column && last->chunk == items.chunk &&
        last->end() == items.first) {
      last->count += items.count;
    } else if (items.count > 0) {
      inner.push_back(items);
    }
    count_ += items.count;
    if (count_ > kMaxBytes / 8) {
      fail(PyExc_MemoryError, "cannot allocate the values of ", locate_({}));
    }
    if (++row; width < 0) {
      level.offsets.push_back(count_);
    }
  };
  for (const Cursor& rows : stretches_) {
    for (int64_t i = 0; rows.column == nullptr && i < rows.count; ++i) {
      add(i, {});
    }
    if (rows.column != nullptr) {
      rows.for_each_list(add);
    }
  }
  stretches_ = std::move(inner);
  levels_.push_back(std::move(level));
}

Dims index_in(const std::vector<ListLevel>& levels, int64_t item) {
  Dims index;
  for (const ListLevel& level : levels | std::views::reverse) {
    const int64_t row = level.width >= 0 ? item / level.width
                                         : std::ranges::upper_bound(level.offsets, item) -
                                               level.offsets.begin() - 1;
    index.push_back(item - (level.width >= 0 ? row * level.width : level.offsets[row]));
    item = row;
  }
  index.push_back(item);
  std::ranges::reverse(index);
  return index;
}

OwnedColumn Unnested::around(ScalarType type, c10::DataPtr numbers, Validity validity) && {
  Column values = Column::of_numbers(static_cast<const std::byte*>(numbers.get()), {type}, count_,
                                     size_of(type));
  values.chunks.front().validity = validity.data();
  using Held = std::pair<c10::DataPtr, Validity>;
  Owner owner(std::make_unique<Held>(std::move(numbers), std::move(validity)));
  return inside_lists({std::move(values), std::move(owner)}, std::move(levels_));
}

OwnedColumn inside_lists(OwnedColumn values, std::vector<ListLevel> levels) {
  Column column = std::move(values.column);
  for (const ListLevel& level : levels | std::views::reverse) {
    const int64_t* const offsets = level.width < 0 ? level.offsets.data() : nullptr;
    Column lists = Column::of_numbers(reinterpret_cast<const std::byte*>(offsets),
                                      {ScalarType::Long}, level.rows, sizeof(int64_t));
    lists.chunks.front().validity = level.validity.data();
    lists.form = level.width < 0 ? Column::Form::List : Column::Form::FixedList;
    lists.width = level.width;
    lists.cell = level.cell;
    lists.children.push_back(std::move(column));
    column = std::move(lists);
  }
  using Held = std::pair<Owner, std::vector<ListLevel>>;
  return {std::move(column),
          Owner(std::make_unique<Held>(std::move(values.owner), std::move(levels)))};
}

}  // namespace tde
