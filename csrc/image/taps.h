// Which pixels of a line each pixel of the resized line is blended from, and with what weights.
#pragma once

#include <vector>

#include "image/work.h"

namespace tde::image {

enum class Axis : uint8_t { Down, Across };

/// The bits after the point in a weight for uint8.
constexpr int kWeightBits = 22;

class Taps {
 public:
  /// For the positions [first, last) of the window along `axis`, which are numbered from 0 here.
  Taps(const Work& work, Axis axis, int64_t first, int64_t last);
  /// No position along `axis` has more taps than this, with those of no weight.
  static int64_t bound(const Work& work, Axis axis);

  [[nodiscard]] int64_t size() const { return std::ssize(runs_); }
  /// The most taps that any of these positions has.
  [[nodiscard]] int64_t most() const { return most_; }
  /// All the taps lie in the pixels [low, high).
  [[nodiscard]] int64_t low() const { return low_; }
  [[nodiscard]] int64_t high() const { return high_; }
  /// A position's taps are consecutive pixels, which lie inside the line.
  [[nodiscard]] int64_t start(int64_t i) const { return runs_[i].start; }
  [[nodiscard]] int64_t count(int64_t i) const { return runs_[i].count; }
  /// They add up to 1.
  [[nodiscard]] const double* weights(int64_t i) const { return &weights_[runs_[i].offset]; }
  /// Each is rounded by itself, half away from zero, so they need not add up to 1.
  [[nodiscard]] int32_t fixed_weight(int64_t i, int64_t tap) const {
    const double scaled = weights(i)[tap] * (1 << kWeightBits);
    return static_cast<int32_t>(scaled + __builtin_copysign(0.5, scaled));
  }

 private:
  struct Run {
    int64_t start;
    int64_t count;
    int64_t offset;
  };

  std::vector<Run> runs_;
  std::vector<double> weights_;
  int64_t most_ = 0;
  int64_t low_;
  int64_t high_ = 0;
};

}  // namespace tde::image
