// The rows that stack(), pad() and pack() are given, be they Python objects, a column or a Dataset.
#pragma once

#include "assemble/batch/batch_shape.h"
#include "assemble/batch/sample_transform.h"
#include "assemble/outbound/destination.h"

namespace tde {

/// What the call says of its rows. It must outlive them.
struct RowOptions {
  Locator locate;
  bool is_ragged;  ///< Whether they may differ in shape.
  std::optional<ScalarType> dtype;
  FillValue nulls;
  TransformArguments transform{};
  bool stops_at_subclass = false;  ///< As in TensorPolicy.
  py::handle column_nulls{};  ///< A mapping from a table's columns to fills, in place of `nulls`.
  Precedent* precedent = Precedent::take_offered();

  [[nodiscard]] ValueRequest request() const {
    return {.dtype = dtype, .fills_nulls = nulls.is_given(), .normalises = transform.normalises()};
  }
};

/// What lies around the rows of a result, if they are ragged.
struct Padding {
  FillValue value{py::int_(0), "value"};
  bool is_left = false;
};

class RowSource {
 public:
  static std::unique_ptr<RowSource> read(py::handle rows, const RowOptions& options);

  RowSource() = default;
  RowSource(const RowSource&) = delete;
  RowSource& operator=(const RowSource&) = delete;
  virtual ~RowSource() = default;

  /// With the batch's own axis. If every row is empty, it is at least `least`.
  virtual int64_t find_ndim(int64_t least) = 0;
  /// Checks the rows' shapes, and tells `batch`, which must outlive the calls below.
  virtual void measure(BatchShape& batch) = 0;
  /// Where the rows are, which is where the result goes unless the caller says otherwise.
  [[nodiscard]] virtual c10::Device home() const = 0;

  /// The batch, or an undefined tensor if only ATen can make it.
  virtual at::Tensor write(const Padding& padding, const Rendering& rendering,
                           const Placement& placement) = 0;
  /// Writes rows that are not ragged to host memory. Returns false, having written nothing, if the
  /// batch has to be made apart and then copied.
  virtual bool write_into(const Destination& destination, const Rendering& rendering) = 0;
  /// Makes later results hold the values as they are before any normalising, and returns the dtype
  /// that the normalised result is to have.
  virtual ScalarType stage() = 0;
  /// Writes true where write() puts values, and false elsewhere. `mask` has the batch's axes, but
  /// an extent of 1 along those that are not BatchShape::is_in_mask().
  virtual void mark(const Block& mask, bool pads_left) = 0;

  /// All the values, row after row, in a tensor of `shape`.
  virtual at::Tensor join(IntArrayRef shape, const PlaceOptions& place) = 0;
  /// Writes the running total of the rows' lengths along axis 1, which is the only ragged one.
  virtual void write_offsets(int64_t* offsets) const = 0;
};

inline constexpr auto locate_in_rows = [](IntArrayRef index) { return "rows" + index_text(index); };

/// The dtype of a batch of the numbers at the bottom of a column. `dtype` has met nothing yet. The
/// precedent, which may be null, has a say only where no schema has.
ScalarType type_of_leaf(const Column& leaf, DtypeInference dtype, const FillValue& nulls,
                        const Precedent* precedent);

/// For pad() and pack(), whose rows must each have an axis.
int64_t find_ragged_ndim(RowSource& rows, int64_t least);

}  // namespace tde
