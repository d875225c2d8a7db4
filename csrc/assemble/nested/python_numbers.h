// Stores Python numbers as elements of one dtype, with torch's rounding and overflow rules.
#pragma once

#include "core/model/value_range.h"
#include "sources/classify.h"

namespace tde {

/// A set of Kind::Bool, Kind::Int and Kind::Float.
using KindSet = unsigned;
constexpr KindSet kind_bit(Kind kind) {
  return 1U << static_cast<unsigned>(kind);
}
constexpr KindSet kAllKinds = ~0U;

/// How many of the leading items are exact bools, ints or floats of the `kinds` given.
int64_t count_run(PyObject* const* items, int64_t count, KindSet kinds);

class NumberStore {
 public:
  NumberStore(ScalarType type, Rules rules);

  /// Stores the leading items that count_run() would count, stopping at one that does not fit, and
  /// returns how many. No Python code runs.
  int64_t store_run(PyObject* const* items, int64_t count, KindSet kinds, std::byte* out,
                    int64_t step) const {
    return run_ == nullptr ? 0 : run_(items, count, kinds, out, step, range_);
  }

  /// Stores any number, through __index__, __float__ or __complex__ if need be, or raises.
  void store(py::handle number, std::byte* out, Locator locate) const;

 private:
  using Run = int64_t (*)(PyObject* const*, int64_t, KindSet, std::byte*, int64_t, copy::Range);

  template <class T>
  void put(T value, std::byte* out) const;
  void store_integer(py::handle number, std::byte* out, Locator locate) const;

  ScalarType type_ = ScalarType::Undefined;
  Rules rules_ = Rules::Items;
  copy::Range range_{};
  Run run_ = nullptr;
};

}  // namespace tde
