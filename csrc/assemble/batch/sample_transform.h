// The arguments of a batch call that say what is done to each sample: `permute`, `scale`, `mean`
// and `std`. They are checked against the samples' shape, and then run by the engine or by ATen.
#pragma once

#include "assemble/nested/dense.h"
#include "copy/normalisation.h"

namespace tde {

/// As the caller passed them. Each may be None.
struct TransformArguments {
  py::handle permute = Py_None;
  py::handle scale = Py_None;
  py::handle mean = Py_None;
  py::handle deviation = Py_None;

  [[nodiscard]] bool normalises() const {
    return !scale.is_none() || !mean.is_none() || !deviation.is_none();
  }
  /// Makes `dtype` infer a floating type if the values are normalised, and refuses a given one that
  /// is not. It affects only the values that `dtype` meets from then on.
  void prepare(DtypeInference& dtype) const;
};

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

  [[nodiscard]] const TransformArguments& arguments() const { return arguments_; }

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
