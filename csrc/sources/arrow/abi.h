// The structs of the Arrow C data and stream interfaces, whose layout the specification fixes, with
// their owner and the checks that all their readers need.
#pragma once

#include <cstdint>
#include <utility>

#include "core/model/array_view.h"

namespace tde::arrow {

struct Schema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  Schema** children;
  Schema* dictionary;
  void (*release)(Schema*);
  void* private_data;
};

struct Array {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  Array** children;
  Array* dictionary;
  void (*release)(Array*);
  void* private_data;
};

struct Stream {
  int (*get_schema)(Stream*, Schema*);
  int (*get_next)(Stream*, Array*);
  const char* (*get_last_error)(Stream*);
  void (*release)(Stream*);
  void* private_data;
};

/// Releases one struct exactly once. The interface lets a struct move by a plain copy, and marks
/// the one left behind with a null `release`.
template <class Struct>
class Owned {
 public:
  Owned() = default;
  explicit Owned(Struct& taken) : value_(taken) { taken.release = nullptr; }
  Owned(Owned&& other) noexcept : Owned(other.value_) {}
  Owned& operator=(Owned&&) = delete;
  ~Owned() {
    if (value_.release != nullptr) {
      value_.release(&value_);
    }
  }

  Struct& operator*() { return value_; }
  Struct* operator->() { return &value_; }

 private:
  Struct value_{};
};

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

/// Multiplies two of a producer's lengths or offsets, and raises if that overflows.
inline int64_t product(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || result > kMaxBytes) {
    malformed("a length or offset overflows");
  }
  return result;
}

}  // namespace tde::arrow
