// One Arrow column: its type as a stack of list levels over a number, and its chunks as blocks.
#pragma once

#include "sources/arrow_abi.h"
#include "sources/reading.h"

namespace tde::arrow {

template <class... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  fail(PyExc_ValueError, "malformed Arrow data: ", parts...);
}

/// Raises unless `node`, a Schema or an Array, has exactly `count` children that can be read.
template <class Node>
void require_children(const Node& node, int64_t count) {
  if (count < 0 || node.n_children != count) {
    malformed("expected n_children to be ", std::max<int64_t>(count, 0), ", but found ",
              node.n_children);
  }
  for (int64_t i = 0; i < count; ++i) {
    if (node.children == nullptr || node.children[i] == nullptr) {
      malformed("children[", i, "] is NULL");
    }
  }
}

std::string_view format_of(const Schema& schema);

/// Checks that `array` has rows [start, start + count), and counts the nulls among them.
int64_t count_nulls(const Array& array, int64_t start, int64_t count);

class Column {
 public:
  /// `label` names the column of a table, and is otherwise empty. No value if the type is refused.
  static std::optional<Column> parse(const Schema& schema, std::string label, Refusal& refusal);

  /// The rows [start, start + count) of one chunk. No value if it is empty, has nulls, or is
  /// dictionary-encoded.
  std::optional<Block> read(const Array& array, int64_t start, int64_t count);

  /// Raises if any chunk read had nulls.
  void require_no_nulls() const;

  [[nodiscard]] ScalarType type() const { return element_.type; }
  [[nodiscard]] bool is_encoded() const { return encoded_; }
  [[nodiscard]] bool is_nested() const { return !levels_.empty(); }
  [[nodiscard]] const std::string& label() const { return label_; }
  /// The shape of `rows` rows. A variable list is 0 wide until a row has been read.
  [[nodiscard]] Dims shape(int64_t rows) const;

 private:
  struct Level {
    int64_t width = -1;   ///< -1 while that of a variable list is unknown.
    int offset_size = 0;  ///< 4 or 8 for a variable list.
    Dims tensor_shape;    ///< Physical, for a fixed_shape_tensor.
    Dims permutation;
    bool is_tensor = false;
  };

  static void parse_tensor(Level& level, std::string_view json);
  int64_t first_child_row(Level& level, const Array& array, int64_t start, int64_t count) const;
  void lay_out(Block& block, int64_t rows) const;

  std::string label_;
  std::vector<Level> levels_;
  Element element_;
  bool all_null_ = false;
  bool encoded_ = false;
  int64_t nulls_ = 0;
};

}  // namespace tde::arrow
