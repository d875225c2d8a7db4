// A list of categories, prepared for finding values in it. A value is listed if Python finds it
// equal to an entry, once both are out of any array, or if both are the same time. Strings and
// numbers are found in a ValueTable, and anything else in a dict.
#pragma once

#include <optional>

#include "assemble/columns/value_table.h"
#include "core/columns/cursor.h"
#include "runtime/interpreter.h"

namespace tde {

class Vocabulary {
 public:
  /// What look_up() writes for a null, and for a value that only find() can answer for.
  static constexpr int64_t kNull = -2;
  static constexpr int64_t kNotFound = -1;

  /// A capsule with a Vocabulary of `values`. `name()` says whose they are, for an error.
  static py::object prepare(py::handle values, std::optional<int64_t> unknown,
                            c10::function_ref<std::string()> name);
  static const Vocabulary& inside(py::handle capsule);

  [[nodiscard]] const py::tuple& values() const { return values_; }
  [[nodiscard]] int64_t size() const { return PyTuple_GET_SIZE(values_.ptr()); }
  /// What an unlisted value becomes, if it is not an error.
  [[nodiscard]] std::optional<int64_t> unknown() const { return unknown_; }
  /// Whether a string or an integer that look_up() has not found is sure to be unlisted.
  [[nodiscard]] bool has_only_keys() const { return has_only_keys_; }

  /// Writes a position for each row, of a column that has no lists. It raises nothing.
  void look_up(Cursor rows, int64_t* out) const;
  [[nodiscard]] std::optional<int64_t> find(py::handle value) const;

 private:
  Vocabulary(py::tuple values, std::optional<int64_t> unknown)
      : values_(std::move(values)), unknown_(unknown), table_(values_.size()) {}

  /// Returns an entry that equals an earlier one, or null.
  py::handle add_values();
  py::handle make_dict() const;
  void look_up_block(Cursor rows, int64_t* out) const;
  /// `key_at(i)` gives the key of each of `count` values.
  template <class KeyAt>
  void find_keys(int64_t count, int64_t* out, KeyAt key_at) const;

  py::tuple values_;
  std::optional<int64_t> unknown_;
  ValueTable table_;
  bool has_only_keys_ = true;
  mutable py::object dict_;   ///< Of every entry. It is made when it is first needed.
  mutable py::object times_;  ///< The same, of the entries that are times, by their key_of_time().
};

}  // namespace tde
