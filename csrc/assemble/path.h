// The keys that lead from the root of a tree of containers to where a walk is.
#pragma once

#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>

#include "runtime/interpreter.h"
#include "runtime/native_stack.h"

namespace tde {

class Path {
 public:
  /// Goes into `key` for as long as the result lives. Raises ValueError on a cycle.
  [[nodiscard]] auto enter(py::handle key) {
    if (std::ssize(keys_) >= kMaxDims) {
      fail(PyExc_ValueError, "the data is nested more than ", kMaxDims,
           " levels deep, or has a cycle");
    }
    require_stack();
    keys_.push_back(hold(key));
    return c10::make_scope_exit([this] { keys_.pop_back(); });
  }

  [[nodiscard]] bool empty() const { return keys_.empty(); }
  [[nodiscard]] py::tuple keys() const {
    py::tuple keys(keys_.size());
    for (size_t i = 0; i < keys_.size(); ++i) {
      keys[i] = keys_[i];
    }
    return keys;
  }
  /// "['image'][0]".
  [[nodiscard]] std::string text() const {
    std::string text;
    for (const py::object& key : keys_) {
      text += c10::str("[", std::string(py::repr(key)), "]");
    }
    return text;
  }

 private:
  c10::SmallVector<py::object, 4> keys_;
};

}  // namespace tde
