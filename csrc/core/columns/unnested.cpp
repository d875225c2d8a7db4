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
  Level level{std::exchange(count_, 0), width};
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

std::string Unnested::where(int64_t item) const {
  Dims index;
  for (const Level& level : levels_ | std::views::reverse) {
    const int64_t row = level.width >= 0 ? item / level.width
                                         : std::ranges::upper_bound(level.offsets, item) -
                                               level.offsets.begin() - 1;
    index.push_back(item - (level.width >= 0 ? row * level.width : level.offsets[row]));
    item = row;
  }
  index.push_back(item);
  std::ranges::reverse(index);
  return locate_(index);
}

OwnedColumn Unnested::around(ScalarType type, c10::DataPtr numbers, Validity validity) && {
  struct Held {
    std::vector<Level> levels;
    c10::DataPtr numbers;
    Validity validity;
  };
  auto held =
      std::make_unique<Held>(Held{std::move(levels_), std::move(numbers), std::move(validity)});
  const auto over = [](const void* data, ScalarType own, int64_t rows, const Validity& nulls) {
    Column column =
        Column::of_numbers(static_cast<const std::byte*>(data), {own}, rows, size_of(own));
    column.chunks.front().validity = nulls.data();
    return column;
  };
  Column column = over(held->numbers.get(), type, count_, held->validity);
  for (const Level& level : held->levels | std::views::reverse) {
    Column lists = over(level.width < 0 ? level.offsets.data() : nullptr, ScalarType::Long,
                        level.rows, level.validity);
    lists.form = level.width < 0 ? Column::Form::List : Column::Form::FixedList;
    lists.width = level.width;
    lists.cell = level.cell;
    lists.children.push_back(std::move(column));
    column = std::move(lists);
  }
  return {std::move(column), Owner(std::move(held))};
}

}  // namespace tde
