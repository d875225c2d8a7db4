// The arguments of a batch call that say what is done to each sample: `permute`, `scale`, `mean`
// and `std`. They are checked against the samples' shape, and then run by the engine or by ATen.
#pragma once

#include "assemble/nested/dense.h"
#include "copy/normalisation.h"

namespace tde {

/// As the caller passed them. Each may be None.
struct TransformArguments {
  py::handle permute;
  py::handle scale;
  py::handle mean;
  py::handle deviation;

  [[nodiscard]] bool normalises() const {
    return !scale.is_none() || !mean.is_none() || !deviation.is_none();
  }
  /// Call it before the search has met a value. Normalised values need a floating dtype.
  void prepare(DtypeInference& dtype) const;
};

/// Gives the context a dtype that holds the values as they are before ATen's arithmetic, and
/// returns that of the result. `infer` takes the context over all the data.
ScalarType stage_without_rounding(WalkContext& context, c10::function_ref<void()> infer);

class SampleTransform {
 public:
  /// `shape` is that of the whole batch. Raises ValueError or TypeError, naming the argument.
  SampleTransform(const TransformArguments& arguments, IntArrayRef shape);
  SampleTransform(const SampleTransform&) = delete;
  SampleTransform& operator=(const SampleTransform&) = delete;
  ~SampleTransform() = default;

  /// Whether `mean` or `std` is a tensor that autograd or a mode must follow. The rendering then
  /// has the right order, and no affine.
  [[nodiscard]] bool needs_aten() const { return needs_aten_; }
  [[nodiscard]] const Rendering& rendering() const { return rendering_; }

  /// The axis of the batch along which `mean` or `std` varies, or -1.
  [[nodiscard]] int64_t varying_axis() const { return rendering_.affine.axis; }

  /// Does the same to a plain batch with ATen's operators. With no `dtype`, it is inferred.
  [[nodiscard]] at::Tensor apply(const at::Tensor& batch, std::optional<ScalarType> dtype) const;

 private:
  /// The values of `mean` or `std`, and a single `otherwise` for None. Notes the axis they vary
  /// along.
  std::vector<double> read_term(py::handle term, const char* name, double otherwise,
                                IntArrayRef shape);

  TransformArguments arguments_;
  Rendering rendering_;
  std::optional<Coefficients> coefficients_;
  bool needs_aten_ = false;
};

}  // namespace tde
