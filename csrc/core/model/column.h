// Column, the description of columnar data as its producer stores it: in chunks, with nulls, and
// with lists as offsets into a child column. A table is a column of structs.
//
// A reader checks everything before it hands a Column on, so every row, offset and validity bit
// that one describes can be read.
#pragma once

#include <c10/util/FunctionRef.h>

#include <optional>
#include <vector>

#include "core/model/block.h"

namespace tde {

/// Some consecutive rows of a column.
struct Chunk {
  /// The first row's number, offset or dictionary code. Null for the forms that store none.
  const std::byte* data = nullptr;
  /// One bit for each row, which is 0 for a null. May itself be null if there are none.
  const std::byte* validity = nullptr;
  /// The first row's bit in `validity`, and in `data` where that holds bits. For Runs, which have
  /// neither, it is the first row's position among all that the runs cover.
  int64_t first = 0;
  int64_t length = 0;

  /// Whether `validity` marks the row as a null.
  [[nodiscard]] bool lacks(int64_t row) const {
    const auto bit = static_cast<uint64_t>(first + row);
    return validity != nullptr && (std::to_integer<int>(validity[bit / 8] >> (bit % 8)) & 1) == 0;
  }
};

/// One row of StringViews, as Arrow lays it out.
struct StringView {
  /// A string of up to this size follows `size` directly, in place of the other fields.
  static constexpr int32_t kLongestInline = 12;

  int32_t size;
  int32_t prefix;
  int32_t heap;
  int32_t offset;
};

/// What a column is, apart from its data and its children.
struct ColumnType {
  enum class Form : uint8_t {
    Numbers,
    Nulls,      ///< Every row is null, and nothing is stored.
    FixedList,  ///< Each row is the next `width` rows of the one child.
    List,    ///< Each row runs from its offset to the next. The child starts at the first offset.
    Struct,  ///< Each row is that row of every child.
    // The next three pick rows from a first child that is stored whole.
    Dictionary,  ///< Each row is a code, which stands for that row of the child.
    ListView,    ///< Each row starts at its offset, and the second child holds its length.
    Runs,  ///< Row i of the child is repeated up to the position in row i of the second child.
    // No array can be made of the next five as they are.
    Strings,      ///< Each row is the bytes of the chunk's one heap, from its offset to the next.
    StringViews,  ///< Each row is Arrow's view of a string, which holds it or points into a heap.
    FixedBytes,   ///< Each row is `stride` bytes.
    Decimals,  ///< Each row is an integer of `stride` bytes, to be divided by ten to the `scale`.
    Objects,   ///< Each row is a pointer to a Python object, and None is a null.
    Opaque,    ///< Of a type that is not read.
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
  /// Whether it is the storage of an extension type that we do not know, and so may mean more.
  bool is_unknown_extension = false;
  /// For a struct that is Arrow's variable_shape_tensor, its metadata.
  std::optional<std::string> tensor_metadata;
  std::string time_unit;  ///< As NumPy spells it, if its numbers are dates, times or durations.
  Element element;        ///< Of what Chunk::data holds.
  int64_t stride = 0;     ///< Between the entries of Chunk::data, in bytes, or in bits for bits.
  /// The length of every row of a list, or -1 if they are not known to be equal.
  int64_t width = -1;
  /// A table's child of Numbers may stand for several neighbouring columns, whose data lie
  /// `repeat_stride` bytes apart. Its chunks are those of the first.
  int64_t repeats = 1;
  int64_t repeat_stride = 0;
  std::optional<Cell> cell;
  int32_t scale = 0;
  bool is_utf8 = false;  ///< Whether its strings claim to be text. That has not been checked.
  /// Whether its numbers are Python's floats or complex numbers, which have no dtype of their own.
  bool is_weakly_typed = false;
  /// The dtype that its numbers promote to, if they had several and are stored in a wider one.
  ScalarType promoted_type = ScalarType::Undefined;
  /// The dtype that its numbers have in the samples of the dataset that it is a column of, if that
  /// dataset converts them as it reads.
  ScalarType sample_type = ScalarType::Undefined;
  /// Whether its dtype was found from Python objects, so that other rows might have given another.
  bool is_inferred = false;
  bool nan_is_missing = false;  ///< Whether NaN is a null wherever nulls have a fill, as in pandas.
  /// If its doubles are only the nearest to some decimals, the form in which the heap of each chunk
  /// has the exact values: as Arrow's integers of `decimal_bytes`, or as pointers to Python
  /// objects.
  enum class Exact : uint8_t { None, Stored, Objects } decimals = Exact::None;
  int64_t decimal_bytes = 0;
};

struct Column : ColumnType {
  using Heaps = c10::SmallVector<const std::byte*, 1>;

  /// Set for the Dictionary that stands for the rows a Dataset picks. It has one chunk, of int64
  /// codes with no nulls, and its child may be far larger than what they pick.
  bool is_selection = false;
  /// For a selection whose child has several chunks, the chunk that each code counts in.
  const uint32_t* picked_chunks = nullptr;
  /// For each chunk of strings or decimals that has rows, the buffers that hold their bytes.
  std::vector<Heaps> heaps;
  /// Chunk i of each child holds just the rows that chunk i here refers to, unless said above.
  c10::SmallVector<Chunk, 1> chunks;
  std::vector<Column> children;

  /// One chunk of numbers with no nulls.
  static Column of_numbers(const std::byte* data, Element element, int64_t length, int64_t stride);

  [[nodiscard]] bool is_list() const { return form == Form::FixedList || form == Form::List; }
  /// Whether its rows are picked from a child, so that no strides can describe them.
  [[nodiscard]] bool is_indirect() const {
    return form == Form::Dictionary || form == Form::ListView || form == Form::Runs;
  }
  /// Whether a row stands for one row of the first child, as a code or a run does.
  [[nodiscard]] bool picks_rows() const { return form == Form::Dictionary || form == Form::Runs; }
  /// Whether it is itself a level of lists, in any form.
  [[nodiscard]] bool is_list_level() const { return is_list() || form == Form::ListView; }
  /// Whether its rows are lists in any form, even behind a dictionary or runs.
  [[nodiscard]] bool has_lists() const { return picked().is_list_level(); }
  [[nodiscard]] bool has_numbers() const { return form == Form::Numbers || form == Form::Nulls; }
  [[nodiscard]] bool has_unknown_extension() const {
    return is_unknown_extension ||
           ((is_list() || is_indirect()) && children.front().has_unknown_extension());
  }
  /// The column under any dictionaries and runs.
  [[nodiscard]] const Column& picked() const {
    return picks_rows() ? children.front().picked() : *this;
  }

  /// The dtype that the numbers of a leaf get, if the caller names none.
  [[nodiscard]] ScalarType natural_type() const;
  [[nodiscard]] bool holds_decimals() const { return decimals != Exact::None; }
  [[nodiscard]] bool holds_times() const { return !time_unit.empty(); }
  /// The column under all levels of lists and indirection.
  [[nodiscard]] const Column& leaf() const {
    return is_list() || is_indirect() ? children.front().leaf() : *this;
  }
  [[nodiscard]] Column& leaf() {
    return is_list() || is_indirect() ? children.front().leaf() : *this;
  }
  /// Entry `row` of a chunk's offsets, codes or other integers. A List's chunk that is not empty
  /// has one more offset than rows.
  [[nodiscard]] int64_t integer(const Chunk& chunk, int64_t row) const {
    const std::byte* at = chunk.data + row * stride;
    switch (element.type) {
      case ScalarType::Char:
        return load<int8_t>(at);
      case ScalarType::Byte:
        return load<uint8_t>(at);
      case ScalarType::Short:
        return load<int16_t>(at);
      case ScalarType::UInt16:
        return load<uint16_t>(at);
      case ScalarType::Int:
        return load<int32_t>(at);
      case ScalarType::UInt32:
        return load<uint32_t>(at);
      default:
        return load<int64_t>(at);
    }
  }

  [[nodiscard]] int64_t rows() const;
};

/// A column of numbers, or of lists of known width, or a table of numbers, as a grid of blocks: one
/// for each chunk of each column. Blocks are worked out on demand, so many chunks cost no memory.
class Parts {
 public:
  explicit Parts(const Column& whole);

  [[nodiscard]] bool is_table() const { return whole_.form == Column::Form::Struct; }
  [[nodiscard]] int64_t chunks() const { return std::ssize(whole_.chunks); }
  [[nodiscard]] int64_t columns() const { return columns_; }
  /// A group is the neighbouring columns that one child of a table stands for.
  [[nodiscard]] int64_t groups() const { return is_table() ? std::ssize(whole_.children) : 1; }
  [[nodiscard]] int64_t first_column(int64_t group) const {
    return first_columns_.empty() ? group : first_columns_[group];
  }
  [[nodiscard]] int64_t rows(int64_t chunk) const { return whole_.chunks[chunk].length; }
  [[nodiscard]] int64_t row_stride() const { return strides_.front(); }
  /// The shape of the whole.
  [[nodiscard]] Dims shape() const;

  /// The rows [first, first + count) of one chunk. A table's blocks have one dimension.
  [[nodiscard]] Block block(int64_t chunk, int64_t column, int64_t first, int64_t count) const;
  /// As block(), for a whole group. One of several columns has them as a second dimension.
  [[nodiscard]] Block group_block(int64_t chunk, int64_t group, int64_t first, int64_t count) const;

  /// Calls `visit(block, first_row, column)` for each chunk in turn, and each column within it.
  void for_each(c10::function_ref<void(const Block&, int64_t, int64_t)> visit) const;

 private:
  const Column& whole_;
  /// The dimensions of one row, for a list. The first entry, for the rows, has only its stride.
  Dims shape_;
  Dims strides_;
  int64_t columns_ = 1;
  std::vector<int64_t> first_columns_;  ///< Of each group. Empty if each has one column.
};

}  // namespace tde
