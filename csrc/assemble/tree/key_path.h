// The keys that lead from the root of a tree of containers to where a walk is.
#pragma once

#include <c10/util/ScopeExit.h>
#include <c10/util/SmallVector.h>

#include "runtime/interpreter.h"
#include "runtime/native_stack.h"

namespace tde {

class KeyPath {
 public:
  /// Goes into `key` for as long as the result lives. Raises ValueError on a cycle. A field of a
  /// named tuple also has a `position`.
  [[nodiscard]] auto enter(py::handle key, int64_t position = -1) {
    if (std::ssize(keys_) >= kMaxDims) {
      fail(PyExc_ValueError, "the containers are nested more than ", kMaxDims,
           " levels deep, or have a cycle");
    }
    require_stack();
    keys_.push_back({hold(key), position});
    return c10::make_scope_exit([this] { keys_.pop_back(); });
  }

  /// A place for the walk to keep what it has looked up for the present key. It starts as null.
  [[nodiscard]] void*& memo() { return keys_.empty() ? root_memo_ : keys_.back().memo; }

  [[nodiscard]] bool empty() const { return keys_.empty(); }
  [[nodiscard]] int64_t size() const { return std::ssize(keys_); }
  [[nodiscard]] bool has_named_tuple() const {
    return std::ranges::any_of(keys_, [](const Step& step) { return step.position >= 0; });
  }
  [[nodiscard]] py::tuple keys(bool by_position = false) const {
    py::tuple keys(keys_.size());
    for (size_t i = 0; i < keys_.size(); ++i) {
      const auto& [key, position, memo] = keys_[i];
      keys[i] = by_position && position >= 0 ? py::object(py::int_(position)) : key;
    }
    return keys;
  }
  /// "['image'][0]".
  [[nodiscard]] std::string text() const {
    std::string text;
    for (const Step& step : keys_) {
      text += c10::str("[", std::string(py::repr(step.key)), "]");
    }
    return text;
  }

 private:
  struct Step {
    py::object key;
    int64_t position;
    void* memo = nullptr;
  };
  void* root_memo_ = nullptr;
  c10::SmallVector<Step, 4> keys_;
};

}  // namespace tde
