// Changes of value over a contiguous run: byte order, sign bits and element type.
#pragma once

#include <array>

#include "copy/bytes.h"
#include "copy/element.h"

namespace tde::copy {

class Conversion {
 public:
  /// Bits and PaddedPairs are layouts: their values arrive here already unpacked.
  /// Throws c10::TypeError if either type is opaque and they differ. `through_double` is as in
  /// Target.
  Conversion(const Element& from, ScalarType to, bool through_double = false);

  [[nodiscard]] bool is_identity() const { return step_count_ == 0; }

  /// `to` may equal `from` when the two types have one size.
  void operator()(std::byte* to, const std::byte* from, int64_t count) const {
    if (step_count_ == 0) {
      copy_bytes(to, from, count * to_size_);
    } else if (step_count_ == 1) {
      steps_[0](to, from, count);
    } else {
      run_chain(to, from, count);
    }
  }

 private:
  void add(Step step) { steps_.at(step_count_++) = step; }
  void run_chain(std::byte* to, const std::byte* from, int64_t count) const;

  std::array<Step, 6> steps_{};
  int step_count_ = 0;
  int64_t from_size_;
  int64_t to_size_;
};

}  // namespace tde::copy
