// Column, the description of columnar data as its producer stores it: in chunks, with nulls, and
// with lists as offsets into a child column. A table is a column of structs.
//
// A reader checks everything before it hands a Column on, so every row, offset and validity bit
// that one describes can be read.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>
#include <vector>

#include "core/block.h"

namespace tde {

/// Some consecutive rows of a column.
struct Chunk {
  /// The first row's number, offset or dictionary code. Null for the forms that store none.
  const std::byte* data = nullptr;
  /// One bit for each row, which is 0 for a null. May itself be null if there are none.
  const std::byte* validity = nullptr;
  /// The first row's bit in `validity`, and in `data` where that holds bits.
  int64_t first_bit = 0;
  int64_t length = 0;
};

struct Column {
  enum class Form : uint8_t {
    Numbers,
    Nulls,      ///< Every row is null, and nothing is stored.
    FixedList,  ///< Each row is the next `width` rows of the one child.
    List,    ///< Each row runs from its offset to the next. The child starts at the first offset.
    Struct,  ///< Each row is that row of every child.
    Dictionary,  ///< Each row is a code, which stands for that row of the one child.
    Opaque,      ///< Of a type that is not read, such as strings.
  };

  /// Says that each row of a FixedList is an array: `shape` is as stored, and axis i of the array
  /// is stored axis `permutation[i]`.
  struct Cell {
    Dims shape;
    Dims permutation;
  };

  Form form = Form::Opaque;
  std::string name;    ///< Of a struct's child.
  std::string format;  ///< The producer's own code for the type, for messages.
  Element element;     ///< Of what Chunk::data holds.
  int64_t stride = 0;  ///< Between the entries of Chunk::data, in bytes, or in bits for bits.
  /// The length of every row of a list, or -1 if they are not known to be equal.
  int64_t width = -1;
  std::optional<Cell> cell;
  /// Chunk i of each child holds just the rows that chunk i here refers to; a dictionary is whole.
  c10::SmallVector<Chunk, 1> chunks;
  std::vector<Column> children;

  [[nodiscard]] bool is_list() const { return form == Form::FixedList || form == Form::List; }
  /// The column under all levels of lists.
  [[nodiscard]] const Column& leaf() const { return is_list() ? children.front().leaf() : *this; }
  /// Entry `row` of a List's offsets, of which a chunk that is not empty has one more than rows.
  [[nodiscard]] int64_t offset(const Chunk& chunk, int64_t row) const {
    return stride == 4 ? load<int32_t>(chunk.data + row * 4) : load<int64_t>(chunk.data + row * 8);
  }
  [[nodiscard]] int64_t rows() const;
  [[nodiscard]] int64_t count_nulls(size_t chunk) const;
};

/// A column of numbers, or of lists of known width, or a table of numbers, as a grid of blocks: one
/// for each chunk of each column. Blocks are worked out on demand, so many chunks cost no memory.
class Parts {
 public:
  explicit Parts(const Column& whole);

  [[nodiscard]] bool is_table() const { return whole_.form == Column::Form::Struct; }
  [[nodiscard]] int64_t chunks() const { return std::ssize(whole_.chunks); }
  [[nodiscard]] int64_t columns() const { return is_table() ? std::ssize(whole_.children) : 1; }
  [[nodiscard]] int64_t rows(int64_t chunk) const { return whole_.chunks[chunk].length; }
  /// The shape of the whole.
  [[nodiscard]] Dims shape() const;

  /// The rows [first, first + count) of one chunk. A table's blocks have one dimension.
  [[nodiscard]] Block block(int64_t chunk, int64_t column, int64_t first, int64_t count) const;

  /// Calls `visit(block, first_row, column)` for each chunk in turn, and each column within it.
  void for_each(c10::function_ref<void(const Block&, int64_t, int64_t)> visit) const;

 private:
  const Column& whole_;
  /// The dimensions of one row, for a list. The first entry, for the rows, has only its stride.
  Dims shape_;
  Dims strides_;
};

}  // namespace tde
