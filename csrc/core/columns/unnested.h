// Takes the values out of a column's lists, so that a column of the same lists can be made around
// other values.
#pragma once

#include <c10/core/Allocator.h>

#include "core/columns/cursor.h"
#include "core/model/value_range.h"

namespace tde {

/// Each level of lists in a column, from the outermost in.
std::vector<const Column*> list_levels(const Column& column);

/// Bits that are all set until one is cleared, and that take no memory until then.
struct Validity {
  void clear(int64_t row, int64_t rows) {
    bits.resize((rows + 7) / 8, std::byte{0xFF});
    bits[row / 8] &= ~(std::byte{1} << (row % 8));
  }
  [[nodiscard]] const std::byte* data() const { return bits.empty() ? nullptr : bits.data(); }

  std::vector<std::byte> bits;
};

/// One level of lists, apart from what they hold.
struct ListLevel {
  int64_t rows;
  int64_t width;  ///< Negative if the lists have offsets.
  std::vector<int64_t> offsets{0};
  Validity validity{};
  std::optional<Column::Cell> cell{};
};

/// The index, through all the `levels`, of one of the items that the innermost holds.
Dims index_in(const std::vector<ListLevel>& levels, int64_t item);

/// `values` has one chunk. `levels` go from the outermost in.
OwnedColumn inside_lists(OwnedColumn values, std::vector<ListLevel> levels);

/// A column's values in order, as stretches of it, and the lists that they lie in.
class Unnested {
 public:
  Unnested(const Column& column, Locator locate);
  /// Goes into every level of lists, which may be ragged.
  static Unnested to_leaf(const Column& column, Locator locate);

  /// Goes into the next level of lists. They must have `width` items each, unless that is negative.
  void descend(int64_t width);

  /// A stretch with no column stands for what null lists would hold.
  [[nodiscard]] const std::vector<Cursor>& stretches() const { return stretches_; }
  [[nodiscard]] int64_t count() const { return count_; }
  /// Names an item of the innermost level so far.
  [[nodiscard]] std::string where(int64_t item) const { return locate_(index_in(levels_, item)); }

  /// The same lists, in one chunk, with count() numbers of `type` in place of their values.
  OwnedColumn around(ScalarType type, c10::DataPtr numbers, Validity validity) &&;

 private:
  std::vector<ListLevel> levels_;
  std::vector<Cursor> stretches_;
  int64_t count_;
  Locator locate_;
};

}  // namespace tde
