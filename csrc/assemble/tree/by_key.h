// One of the arguments that map the keys of a tree to something: fields, nulls or categories.
#pragma once

#include "assemble/tree/key_path.h"

namespace tde {

class ByKey {
 public:
  /// `mapping` may be None. `name` is that of the argument.
  ByKey(py::handle mapping, const char* name);

  [[nodiscard]] bool has(const KeyPath& path) const {
    return entries_ && entries_.contains(path.keys());
  }
  /// The entry for `path`, which then counts as met, or null.
  py::handle find(const KeyPath& path);
  /// The same, or else the entry for the nearest container around `path`.
  py::handle find_nearest(const KeyPath& path);
  /// A list of the keys by which longer paths go on from `path`, or null if there is none.
  [[nodiscard]] py::handle keys_inside(const KeyPath& path) const;
  /// Raises KeyError for an entry that has not been met. `root` is the name of the tree.
  void require_all_met(const char* root) const;

 private:
  py::handle look_up(py::handle keys);

  const char* name_;
  py::object entries_;  ///< A dict whose keys are whole paths, as tuples. Null if it has none.
  py::object unmet_;    ///< The same paths, less those found.
  py::object inside_;   ///< A dict from each start of those paths to its keys_inside().
};

}  // namespace tde
