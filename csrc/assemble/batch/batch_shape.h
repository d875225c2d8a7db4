// Finds the shape of a batch whose rows differ in length along some axes, the ragged ones. Axis 0
// is the batch's own.
#pragma once

#include "assemble/nested/precedent.h"
#include "core/model/value_range.h"

namespace tde {

/// What is kept of a row that is too long.
enum class Truncation : uint8_t { None, KeepStart, KeepEnd };

class BatchShape {
 public:
  /// `advice` ends the message about lengths that differ along an axis that is not ragged.
  BatchShape(int64_t ndim, const char* advice) : axes_(ndim), advice_(advice) {}

  /// The axis gets `limit`, or the longest length if that is negative, rounded up to `multiple`.
  /// A longer row is an error, unless there is a `truncation`.
  void make_ragged(int64_t axis, int64_t limit = -1, int64_t multiple = 1,
                   Truncation truncation = Truncation::None);

  /// Says that the rows will be joined and not padded, so that the result may be far smaller than
  /// shape() is.
  void join_rows() { is_joined_ = true; }

  [[nodiscard]] int64_t ndim() const { return std::ssize(axes_); }
  [[nodiscard]] bool is_ragged(int64_t axis) const { return axes_[axis].is_ragged; }
  /// The last ragged axis, or 0 if there is none.
  [[nodiscard]] int64_t last_ragged() const { return last_ragged_; }

  /// Takes in the length along `axis` of what `locate({})` names, and returns how much is kept.
  int64_t note(int64_t axis, int64_t length, Locator locate) {
    Axis& each = axes_[axis];
    if (length == each.longest || (each.is_ragged && length < each.longest)) {
      return length;
    }
    return note_new(axis, length, locate);
  }
  /// Whether note() takes every length in a range.
  [[nodiscard]] bool takes(int64_t axis, int64_t shortest, int64_t longest) const {
    const Axis& each = axes_[axis];
    return each.is_ragged
               ? each.limit < 0 || each.truncation != Truncation::None || longest <= each.limit
               : shortest == longest && (each.longest < 0 || each.longest == longest);
  }
  [[nodiscard]] int64_t kept(int64_t axis, int64_t length) const {
    return std::min(length, axes_[axis].longest);
  }
  /// How many items come before the `kept` ones of a row of this length.
  [[nodiscard]] int64_t skipped(int64_t axis, int64_t length, int64_t kept) const {
    return axes_[axis].truncation == Truncation::KeepEnd ? length - kept : 0;
  }
  /// Call it after measuring. An axis along which no row had a say gets its length from the
  /// precedent, which may be null, and the precedent gets the others.
  void consult(Precedent* precedent);
  /// Says that what lies beneath `axis` was measured item by item, and so may differ along it.
  void note_split(int64_t axis) { axes_[axis].is_split = true; }
  /// Whether a mask needs this axis to tell values from padding.
  [[nodiscard]] bool is_in_mask(int64_t axis) const {
    return axis == 0 || axes_[axis].is_ragged || axes_[axis].is_split;
  }
  /// Counts one step of measuring. Now and then it answers Ctrl-C, and makes sure that the result
  /// can be allocated: a little data that refers to itself can describe more rows than time allows.
  void tick() {
    if (++steps_ % kStepsBetweenChecks == 0) {
      require_room();
    }
  }

  [[nodiscard]] Dims shape() const;

 private:
  static constexpr uint64_t kStepsBetweenChecks = uint64_t{1} << 18U;

  struct Axis {
    int64_t longest = -1;  ///< Of what is kept. Negative until something has had a say.
    int64_t limit = -1;
    int64_t multiple = 1;
    bool is_ragged = false;
    Truncation truncation = Truncation::None;
    bool is_split = false;
  };

  int64_t note_new(int64_t axis, int64_t length, Locator locate);
  void require_room() const;

  c10::SmallVector<Axis, 5> axes_;
  const char* advice_;
  int64_t last_ragged_ = 0;
  bool is_joined_ = false;
  uint64_t steps_ = 0;
};

}  // namespace tde
