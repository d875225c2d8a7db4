// The structs of the Arrow C data and stream interfaces, whose layout the specification fixes, and
// their owner.
#pragma once

#include <cstdint>
#include <utility>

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

}  // namespace tde::arrow
