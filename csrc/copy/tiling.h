// Cuts an N-dimensional copy into two-dimensional tiles that suit the caches.
//
// Dimensions are sorted by the target's strides and merged where both sides allow. A tile's
// columns run along the target's fastest dimension. Its rows run along the source's fastest if
// that is another one, which is what blocks a transpose, and else along the target's next.
#pragma once

#include <algorithm>

#include "copy/mover.h"

namespace tde::copy {

constexpr int64_t kStagingBytes = int64_t{80} << 10;
constexpr int64_t kMostStagedColumns = 1024;

class Tiling {
 public:
  /// `shape` has no zero. A tile has at most `area` elements, unless it is_wide_transpose().
  Tiling(IntArrayRef shape, const Target& to, const Input& from, int64_t area);

  /// Whether the source is contiguous down a tile's long columns, and the target along its long
  /// rows. Such a tile fits kStagingBytes in the target's type, with staging_pitch() bytes a
  /// column.
  [[nodiscard]] bool is_wide_transpose() const { return staging_pitch_ != 0; }
  [[nodiscard]] int64_t staging_pitch() const { return staging_pitch_; }

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] Extent tile() const { return tile_; }
  [[nodiscard]] Steps to() const { return {rows_.to, columns_.to}; }
  [[nodiscard]] Steps from() const { return {rows_.from, columns_.from}; }

  /// How the k of the target's Affine changes from row to row, and from column to column (0 or 1).
  [[nodiscard]] Steps k() const { return {rows_.k, columns_.k}; }

  /// Calls `visit(to_offset, from_offset, extent, k)` for the tiles numbered [first, last).
  template <class Visitor>
  void for_each(int64_t first, int64_t last, Visitor visit) const {
    if (count_ == 1) {
      visit(to_origin_, from_origin_, tile_, k_origin_);
      return;
    }
    const auto loops = static_cast<int64_t>(loops_.size());
    Dims index(loops);
    int64_t to = to_origin_;
    int64_t from = from_origin_;
    int64_t k = k_origin_;
    for (int64_t d = loops - 1, rest = first; rest != 0; --d) {
      index[d] = rest % loops_[d].extent;
      rest /= loops_[d].extent;
      to += index[d] * loops_[d].to;
      from += index[d] * loops_[d].from;
      k += index[d] * loops_[d].k;
    }
    for (int64_t number = first; number < last; ++number) {
      visit(to, from,
            Extent{std::min(tile_.rows, rows_.extent - index[loops - 2] * tile_.rows),
                   std::min(tile_.columns, columns_.extent - index[loops - 1] * tile_.columns)},
            k);
      for (int64_t d = loops - 1; d >= 0; --d) {
        if (++index[d] < loops_[d].extent) {
          to += loops_[d].to;
          from += loops_[d].from;
          k += loops_[d].k;
          break;
        }
        to -= (index[d] - 1) * loops_[d].to;
        from -= (index[d] - 1) * loops_[d].from;
        k -= (index[d] - 1) * loops_[d].k;
        index[d] = 0;
      }
    }
  }

 private:
  struct Axis {
    int64_t extent = 1;
    int64_t to = 0;
    int64_t from = 0;
    int64_t k = 0;
  };

  void reverse(Axis& axis);
  void sort_and_merge();
  bool choose_rows();

  /// Outermost first. The last two step from tile to tile, by rows and then by columns.
  c10::SmallVector<Axis, 5> loops_;
  Axis rows_;
  Axis columns_;
  Extent tile_{};
  int64_t to_origin_ = 0;
  int64_t from_origin_ = 0;
  int64_t k_origin_;
  int64_t count_ = 1;
  int64_t staging_pitch_ = 0;
};

}  // namespace tde::copy
