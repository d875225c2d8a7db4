// The rows that a Dataset picks from an array or from a table of numbers, which all have one shape.
#pragma once

#include "assemble/batch/row_source.h"
#include "sources/dataset/dataset.h"

namespace tde {

class EvenRows : public RowSource {
 public:
  int64_t find_ndim(int64_t /*least*/) final { return std::ssize(shape_); }
  void measure(BatchShape& batch) final;
  [[nodiscard]] c10::Device home() const final { return c10::kCPU; }
  at::Tensor write(const Padding& padding, const Rendering& rendering,
                   const Placement& placement) final;
  bool write_into(const Destination& /*destination*/, const Rendering& /*rendering*/) final {
    return false;
  }
  ScalarType stage() final { return std::exchange(type_, exact_type_); }
  void mark(const Block& mask, bool pads_left) final;
  at::Tensor join(IntArrayRef shape, const PlaceOptions& place) final;
  void write_offsets(int64_t* offsets) const final;

 protected:
  /// `type` is that of the result, and `exact_type` one that holds the values as they are.
  EvenRows(Dims shape, ScalarType type, ScalarType exact_type, const RowOptions& options)
      : options_(options), shape_(std::move(shape)), type_(type), exact_type_(exact_type) {}

  // Both see only the part of each row that is kept: `shape_`, from `start_` on.
  /// Raises for a value that the result cannot have.
  virtual void check_values() const = 0;
  virtual void write_values(const Target& to) const = 0;

  const RowOptions& options_;
  Dims shape_;
  Dims start_;
  ScalarType type_;

 private:
  ScalarType exact_type_;
  const BatchShape* batch_ = nullptr;
};

class ArrayRows final : public EvenRows {
 public:
  ArrayRows(PickedArray array, ScalarType type, const RowOptions& options);

 private:
  void check_values() const override;
  void write_values(const Target& to) const override;
  [[nodiscard]] Input kept() const;

  PickedArray array_;
};

/// Each row has one number from each column.
class TableRows final : public EvenRows {
 public:
  /// Each column has its own entry of `nulls`.
  TableRows(std::vector<OwnedColumn> columns, std::vector<FillValue> nulls, int64_t rows,
            ScalarType type, const RowOptions& options);

 private:
  void check_values() const override;
  void write_values(const Target& to) const override;

  [[nodiscard]] bool can_fill(int64_t at) const {
    return nulls_[at].is_given() && nulls_[at].fits(type_);
  }

  std::vector<OwnedColumn> columns_;
  std::vector<FillValue> nulls_;
};

/// The picked rows as a tensor of `type`. They are checked as stack() checks them.
at::Tensor array_to_tensor(PickedArray array, ScalarType type, Locator locate,
                           const PlaceOptions& place);

}  // namespace tde
