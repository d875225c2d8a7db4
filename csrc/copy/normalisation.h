// Scales and shifts a contiguous run of values on their way to a floating type.
//
// The arithmetic is done in float, or in double where the input, the target or a coefficient needs
// it, and its result is rounded once to the target's type.
#pragma once

#include <vector>

#include "copy/conversion.h"

namespace tde::copy {
class Normalisation;
}

namespace tde {

/// The terms of (x * scale - mean[k]) / std[k].
class Coefficients {
 public:
  /// `mean` and `deviation` each have one value, or one for every k. No deviation is zero.
  Coefficients(double scale, c10::ArrayRef<double> mean, c10::ArrayRef<double> deviation);

  [[nodiscard]] int64_t count() const { return count_; }

 private:
  friend class copy::Normalisation;

  /// Both lists go on repeating past count(), so that a block of values may start at any k.
  template <class Real>
  struct Terms {
    std::vector<Real> mean;
    std::vector<Real> factor;  ///< 1 / std.
  };

  int64_t count_;
  double scale_;
  bool fit_float_;
  Terms<float> narrow_;
  Terms<double> wide_;
};

namespace copy {

/// Whether float holds every value of a real `type`.
inline bool fits_in_float(ScalarType type) {
  return type == ScalarType::Float || size_of(type) <= 2;
}

class Normalisation {
 public:
  /// `coefficients` must outlive it. If `varies`, k goes up by one with each value of a run, and
  /// wraps round to 0 after the last.
  Normalisation(const Element& from, ScalarType to, const Coefficients& coefficients, bool varies);

  /// Has it read values that are `step` bytes apart where they lie, if it can. Returns whether.
  bool read_in_place(int64_t step);

  void operator()(std::byte* to, const std::byte* from, int64_t count, int64_t k) const;

 private:
  [[nodiscard]] NormalTerms terms(int64_t k) const;

  const Coefficients* coefficients_;
  bool varies_;
  bool is_wide_;
  ScalarType input_;   ///< What the kernel reads.
  ScalarType output_;  ///< What it writes.
  int64_t from_size_;
  int64_t to_size_;
  Conversion before_;
  Conversion after_;
  NormalStep kernel_;
};

}  // namespace copy
}  // namespace tde
