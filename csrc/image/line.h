// Says which old row each new row is, or which column, after any number of crops, pads and flips.
#pragma once

#include "image/edits.h"

namespace tde::image {

class Line {
 public:
  /// `count` places in a row, which are the old ones from `start` on, `step` apart.
  struct Run {
    int64_t start;
    int64_t count;
    int64_t step;  ///< 1, -1 or 0.

    /// Whether they are no old places, but a constant border.
    [[nodiscard]] bool is_fill() const { return start < 0; }
    [[nodiscard]] int64_t last() const { return start + (count - 1) * step; }
  };

  Line() = default;
  explicit Line(int64_t size) : runs_{{0, size, 1}}, size_(size) {}

  [[nodiscard]] int64_t size() const { return size_; }
  [[nodiscard]] c10::ArrayRef<Run> runs() const { return runs_; }
  /// Whether it has at most been cropped.
  [[nodiscard]] bool is_plain() const { return runs_.size() == 1 && runs_[0].step == 1; }
  [[nodiscard]] bool has_fill() const { return std::ranges::any_of(runs_, &Run::is_fill); }

  void crop(int64_t first, int64_t count);
  void pad(int64_t before, int64_t after, Border border);
  void flip();
  /// Returns the first old place in use and how many there are from it to the last, and counts the
  /// old places from that one henceforth.
  std::pair<int64_t, int64_t> tighten();

 private:
  void add(const Run& run);
  void add_part_of(const Line& other, int64_t first, int64_t count);

  c10::SmallVector<Run, 4> runs_;
  int64_t size_ = 0;
};

}  // namespace tde::image
