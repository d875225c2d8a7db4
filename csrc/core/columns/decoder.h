// Checks and writes the values at the bottom of a column: numbers, which may have nulls and may be
// picked through dictionaries or runs. `chunk` is always the index of a chunk.
#pragma once

#include "assemble/nested/fill_value.h"
#include "copy/conversion.h"

namespace tde {

/// Some consecutive rows of one chunk of a column.
struct Stretch {
  const Column* column;
  int64_t first;
  int64_t count;
};

/// Follows one row through any dictionaries and runs, to the row that stores it. The count is 1, or
/// 0 if it is null.
Stretch resolve_row(const Column& column, size_t chunk, int64_t row);

/// A column of which every row is null, in every chunk.
const Column& null_column();

class ColumnValues {
 public:
  /// `leaf` is the column that stores the numbers, and `type` is what they are to become.
  ColumnValues(const Column& leaf, ScalarType type, const FillValue& nulls);

  /// False if require_valid() would pass for any rows of this chunk of `values`. It is quick.
  [[nodiscard]] bool is_suspect(const Column& values, size_t chunk) const;
  /// Raises for a null that has no fill value, and for a number that the type cannot hold.
  void require_valid(Stretch values, size_t chunk, Locator locate) const;
  /// Call it before write(), if there may be nulls. Raises unless their value fits.
  void prepare_for_nulls(bool normalises, Locator locate);

  /// Writes checked values `step` bytes apart, with the nulls filled. The axis of `affine`, if it
  /// has one, is 0. It needs no GIL, and several threads may call it.
  void write(Stretch values, size_t chunk, std::byte* out, int64_t step, Affine affine) const {
    const Column& column = *values.column;
    if (is_contiguous_ && &column == &leaf_ && step == size_ && !affine &&
        column.chunks[chunk].validity == nullptr) {
      conversion_(out, column.chunks[chunk].data + values.first * column.stride, values.count);
    } else {
      write_in_blocks(values, chunk, out, step, affine);
    }
  }

 private:
  void write_in_blocks(Stretch values, size_t chunk, std::byte* out, int64_t step,
                       Affine affine) const;
  void write_numbers(const Input& from, int64_t count, std::byte* out, int64_t step,
                     Affine affine) const;
  /// Overwrites the places whose bits in `validity`, from bit `first` on, are 0.
  void fill_nulls(const std::byte* validity, int64_t first, int64_t count, std::byte* out,
                  int64_t step, Affine affine) const;
  [[nodiscard]] ArrayView view_of(size_t chunk, int64_t first, int64_t count) const;

  const Column& leaf_;
  ScalarType type_;
  int64_t size_;
  const FillValue& nulls_;
  bool is_contiguous_;
  copy::Conversion conversion_;
  ElementBytes fill_{};  ///< Of the result's type, or a double if it is to be normalised.
};

}  // namespace tde
