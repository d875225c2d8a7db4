// The rows that pad() and pack() are given, be they Python objects or a list column.
#pragma once

#include "assemble/batch/batch_shape.h"
#include "assemble/batch/sample_transform.h"

namespace tde {

/// What lies around the rows of a padded result.
struct Padding {
  const FillValue& value;
  bool is_left = false;
};

class RowSource {
 public:
  /// `dtype` is the caller's. `nulls` and `transform` must outlive the result.
  static std::unique_ptr<RowSource> read(py::handle rows, std::optional<ScalarType> dtype,
                                         const FillValue& nulls,
                                         const TransformArguments& transform);

  RowSource() = default;
  RowSource(const RowSource&) = delete;
  RowSource& operator=(const RowSource&) = delete;
  virtual ~RowSource() = default;

  /// With the batch's own axis. If every row is empty, it is at least `least`.
  virtual int64_t find_ndim(int64_t least) = 0;
  /// Checks the rows' shapes, and tells `extents`, which must outlive the calls below.
  virtual void measure(BatchShape& extents) = 0;
  /// Where the rows are, which is where the result goes unless the caller says otherwise.
  [[nodiscard]] virtual c10::Device home() const = 0;

  /// The padded batch, or an undefined tensor if only ATen can make it.
  virtual at::Tensor pad(const Padding& padding, const Rendering& rendering,
                         const Placement& placement) = 0;
  /// The batch before any permuting or normalising, whatever the rows are. `mask` is from mark().
  virtual at::Tensor pad_with_aten(const Padding& padding, const at::Tensor& mask,
                                   const PlaceOptions& place) = 0;
  /// Makes later results hold the values as they are before any normalising, and returns the dtype
  /// that the normalised result is to have.
  virtual ScalarType stage() = 0;
  /// Writes true where pad() puts values, and false elsewhere. `mask` has the batch's axes, but an
  /// extent of 1 along those that are not BatchShape::is_in_mask().
  virtual void mark(const Block& mask, bool pads_left) = 0;

  /// All the values, row after row, in a tensor of `shape`.
  virtual at::Tensor join(IntArrayRef shape, const PlaceOptions& place) = 0;
  /// Writes the running total of the rows' lengths along axis 1, which is the only ragged one.
  virtual void write_offsets(int64_t* offsets) const = 0;
};

inline constexpr auto locate_in_rows = [](IntArrayRef index) { return "rows" + index_text(index); };

/// Writes true to every element of a part of a mask.
void mark_true(std::byte* start, IntArrayRef shape, IntArrayRef strides);

}  // namespace tde
