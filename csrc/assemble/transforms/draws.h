// Random numbers from one of torch's CPU generators, each just as the call in its comment draws it.
#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/Tensor.h>

#include "assemble/transforms/steps.h"

namespace tde::transforms {

class Draws {
 public:
  explicit Draws(at::Generator generator);

  /// torch.rand(1)
  float unit();
  /// torch.randint(count, ()), for a count below 2^28.
  int64_t below(int64_t count);
  /// torch.empty(1).uniform_(*range). ATen's own kernel runs, as its rounding depends on the
  /// processor.
  float uniform(const Range& range);
  /// The same, and then ATen's exp, which differs from the C library's in the last bit.
  float log_uniform(const Range& range);
  /// torch.randperm(4)
  std::array<int64_t, 4> order_of_four();
  /// torch.empty(shape).normal_()
  at::Tensor normal(IntArrayRef shape);

  /// Puts the generator back as it was, so that torchvision can make the same draws.
  void undo();

 private:
  struct State {
    at::mt19937 engine;
    std::optional<float> spare_float;
    std::optional<double> spare_double;
  };

  static State state_of(at::Generator& generator);
  uint32_t word();

  at::Generator generator_;
  State before_;
  at::Tensor number_;
};

}  // namespace tde::transforms
