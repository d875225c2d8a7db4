// What the caller of as_tensors() or a Collator has said of each key of a tree: its function, its
// fill value and its categories. A FieldOptions follows one walk over the tree, and answers for the
// key that the walk has reached.
#pragma once

#include "assemble/columns/categorical.h"
#include "assemble/nested/precedent.h"
#include "assemble/tree/by_key.h"
#include "core/convert/share_or_copy.h"

namespace tde {

/// As the caller passed them. Each handle may be None.
struct TreeArguments {
  py::handle fields;
  std::optional<ScalarType> float_dtype;
  py::handle nulls;
  py::handle categories;
  PlaceOptions place;
  /// The dict in which a Collator keeps the Precedent of each key. Null for a single call.
  py::handle precedents{};
};

class FieldOptions {
 public:
  /// `root` is what messages call the whole tree. Raises TypeError for a malformed argument.
  FieldOptions(const TreeArguments& arguments, const char* root);

  /// The walk calls `path().enter(key)` on its way into each key, column or position.
  [[nodiscard]] KeyPath& path() { return path_; }
  /// Names the present key, or its element `index`, for a message: "data['ids'][3]".
  [[nodiscard]] std::string where(IntArrayRef index = {}) const;

  /// The function for the present key, or null.
  py::handle function();
  /// Whether the caller has named a key inside the present one.
  [[nodiscard]] bool names_key_inside() const;
  /// Those of such keys that are not positions, and so may reach into a list of structs.
  [[nodiscard]] py::list fields_named_inside() const;
  /// The value for its nulls, or None if they are an error.
  py::handle nulls();
  /// Whether there is a value for nulls here, or at some key inside.
  bool has_nulls_within();
  /// The keys inside the present one that a sample may lack, as `nulls` names them.
  py::list optional_keys();
  /// Whether an earlier batch had the present key, or `fields` or `categories` names it.
  bool is_expected();
  [[nodiscard]] bool is_collator() const { return bool(arguments_.precedents); }
  /// What earlier batches had at the present key. Null unless a Collator is asking.
  Precedent* precedent();
  /// The list of its values, or null if it is not categorical.
  py::handle categories();
  /// The same, for one that is, with the place in which a Collator keeps them prepared.
  Categories kept_categories();

  /// Runs work that does not know the key, and adds that to the message of what it raises.
  void naming_key(c10::function_ref<void()> work) const;
  /// Runs the function of the present key, and places the tensors that it returns. Errors name the
  /// key.
  py::object call(c10::function_ref<py::object()> function);
  [[nodiscard]] std::optional<ScalarType> float_dtype() const { return arguments_.float_dtype; }
  /// What is going to be done with the values of a leaf at the present key.
  ValueRequest request();
  /// The dtype of a leaf whose own is `type`.
  [[nodiscard]] ScalarType dtype_for(ScalarType type) const {
    return c10::isFloatingType(type) ? arguments_.float_dtype.value_or(type) : type;
  }
  [[nodiscard]] const PlaceOptions& place() const { return arguments_.place; }
  /// Makes the leaf for an array, which is shared if it can be.
  py::object convert(ArrayView&& view) const;

  /// Raises KeyError if the caller named a key that the walk has not met.
  void require_all_met() const;

 private:
  TreeArguments arguments_;
  const char* root_;
  KeyPath path_;
  ByKey functions_;
  ByKey nulls_;
  ByKey categories_;
};

}  // namespace tde
