// Writes the values at the bottom of a column: numbers, which may have nulls and may be picked
// through dictionaries or runs. It checks nothing and needs no GIL, and threads may share one.
#pragma once

#include "copy/conversion.h"
#include "core/columns/cursor.h"

namespace tde {

/// That many values, all of which are null.
Cursor null_values(int64_t count);

class Decoder {
 public:
  /// `leaf` is the column that stores the numbers, and `type` is what they are to become. A null
  /// becomes `fill`, which is of that type, or a double where the values are normalised.
  Decoder(const Column& leaf, ScalarType type, const ElementBytes& fill = {});

  /// Writes the values `step` bytes apart. The axis of `affine`, if it has one, is 0.
  void write(const Cursor& values, std::byte* out, int64_t step, Affine affine = {}) const {
    if (is_contiguous_ && values.column == &leaf_ && step == size_ && !affine &&
        values.stored().validity == nullptr) {
      conversion_(out, values.stored().data + values.first * leaf_.stride, values.count);
    } else {
      write_in_blocks(values, out, step, affine);
    }
  }

 private:
  void write_in_blocks(Cursor values, std::byte* out, int64_t step, Affine affine) const;
  /// For one block of values that are not the leaf's own rows.
  void write_picked(Cursor values, std::byte* out, int64_t step, Affine affine) const;
  void write_numbers(const Input& from, int64_t count, std::byte* out, int64_t step,
                     Affine affine) const;
  /// Overwrites the places whose bits in `validity`, from bit `first` on, are 0.
  void fill_nulls(const std::byte* validity, int64_t first, int64_t count, std::byte* out,
                  int64_t step, Affine affine) const;

  const Column& leaf_;
  ScalarType type_;
  int64_t size_;
  bool is_contiguous_;
  copy::Conversion conversion_;
  ElementBytes fill_;
};

}  // namespace tde
