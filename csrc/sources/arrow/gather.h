// Copies a few rows out of a large Arrow array.
//
// A slice of a dictionary array or a list view still has all of its source's values, and whatever
// checks or converts those would cost what the source holds. So where the rows pick only a small
// part of them, that part is copied into an array of its own, and the rest is never read.
#pragma once

#include "sources/arrow/buffers.h"

namespace tde::arrow {

/// Zeroed memory that lasts as long as the arena, and stays where it is when that is moved.
class Arena {
 public:
  template <class T = std::byte>
  T* make(int64_t count) {
    const int64_t bytes = std::max<int64_t>(product(count, sizeof(T)), 1);
    return reinterpret_cast<T*>(blocks_.emplace_back(bytes).data());
  }

 private:
  std::vector<std::vector<std::byte>> blocks_;
};

/// Rows that were picked from an array. `gathered` is null if they lie together in the original.
struct Picked {
  Stretch rows;
  const Array* gathered = nullptr;
  Arena structs{};  ///< Holds `gathered`, but not its buffers.
};

/// Finds the `values` that the last chunk of a Dictionary or ListView picks, and gives the chunk
/// codes or offsets that count only those. Its rows must lie inside `values`. New buffers are made
/// in `buffers`, and are to be checked like any others.
Picked keep_picked(Column& column, const Array& values, Arena& buffers);

/// The rows of the first child that a row of the last chunk of a Dictionary or ListView stands for.
inline Stretch picked_by(const Column& column, int64_t row) {
  const Column& lengths = column.children.back();
  return {column.integer(column.chunks.back(), row),
          column.picks_rows() ? 1 : lengths.integer(lengths.chunks.back(), row)};
}

}  // namespace tde::arrow
