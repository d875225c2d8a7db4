// The copy engine's front door: one strided copy, or many run together.
//
// Input and target must not overlap, unless they are the very same elements and only the byte
// order or sign changes. Nothing outside the target's elements is written, and nothing is read
// before the source's lowest byte or after its highest.
#pragma once

#include <vector>

#include "copy/plan.h"
#include "copy/schedule.h"

namespace tde::copy {

void copy(IntArrayRef shape, const Target& to, const Input& from, Runner runner);

/// The one element of an input that has no strides, as a T.
template <class T>
T read_element(const Input& from) {
  T value{};
  copy({}, {reinterpret_cast<std::byte*>(&value), {}, c10::CppTypeToScalarType<T>::value}, from,
       nullptr);
  return value;
}

/// Writes the element at `value`, which has the target's type, to all of the target.
void fill(IntArrayRef shape, const Target& to, const std::byte* value, Runner runner);

/// Gathers small copies, so that threads can share them and equal layouts are planned once.
/// Sources and targets must stay valid until run().
class Batch {
 public:
  void add(IntArrayRef shape, const Target& to, const Input& from);
  /// As add(), for a copy whose neighbours are likely to have other shapes. If it is one short run
  /// of memory, which takes less time than a plan does, it is made at once, and false is returned.
  bool add_unless_short(IntArrayRef shape, const Target& to, const Input& from);
  /// Adds a copy that differs from the last one added only in its addresses.
  void add_like_last(std::byte* to, const std::byte* from) {
    const int64_t earlier = jobs_.empty() ? 0 : jobs_.back().end_tile;
    jobs_.push_back({to, from, plans_.size() - 1, earlier + plans_.back().tiles()});
    traffic_ += plans_.back().traffic();
  }
  /// Whether waiting for more would cost memory and gain no speed.
  [[nodiscard]] bool full() const { return jobs_.size() >= 2048 || plans_.size() >= 256; }
  /// Runs everything added, and empties the batch.
  void run(Runner runner);

 private:
  struct Job {
    std::byte* to;
    const std::byte* from;
    size_t plan;
    int64_t end_tile;  ///< The tiles of this job and of all before it.
  };

  struct Layout {
    Dims shape;
    Dims to_strides;
    Dims from_strides;
    Element element;
    ScalarType type = ScalarType::Undefined;
    bool through_double = false;
    Affine affine{};
  };

  Layout last_;
  std::vector<Plan> plans_;
  std::vector<Job> jobs_;
  int64_t traffic_ = 0;
};

}  // namespace tde::copy
