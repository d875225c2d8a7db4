#include "assemble/transforms/draws.h"

#include "core/memory/placement.h"

namespace tde::transforms {

Draws::Draws(at::Generator generator)
    : generator_(std::move(generator)), before_(state_of(generator_)) {}

Draws::State Draws::state_of(at::Generator& generator) {
  const std::scoped_lock lock(generator.mutex());
  auto* const own = generator.get<at::CPUGeneratorImpl>();
  return {own->engine(), own->next_float_normal_sample(), own->next_double_normal_sample()};
}

void Draws::undo() {
  const std::scoped_lock lock(generator_.mutex());
  auto* const own = generator_.get<at::CPUGeneratorImpl>();
  own->set_engine(before_.engine);
  own->set_next_float_normal_sample(before_.spare_float);
  own->set_next_double_normal_sample(before_.spare_double);
}

uint32_t Draws::word() {
  const std::scoped_lock lock(generator_.mutex());
  return generator_.get<at::CPUGeneratorImpl>()->random();
}

float Draws::unit() {
  return static_cast<float>(word() & 0xFFFFFFU) * 0x1p-24F;
}

int64_t Draws::below(int64_t count) {
  return word() % static_cast<uint32_t>(count);
}

float Draws::uniform(const Range& range) {
  if (!number_.defined()) {
    number_ = Placement().allocate({1}, ScalarType::Float);
  }
  return *number_.uniform_(range[0], range[1], generator_).const_data_ptr<float>();
}

float Draws::log_uniform(const Range& range) {
  uniform(range);
  return *number_.exp_().const_data_ptr<float>();
}

std::array<int64_t, 4> Draws::order_of_four() {
  std::array<int64_t, 4> order{0, 1, 2, 3};
  for (int64_t i = 0; i < 3; ++i) {
    std::swap(order[i], order[i + below(4 - i)]);
  }
  return order;
}

at::Tensor Draws::normal(IntArrayRef shape) {
  return Placement().allocate(shape, ScalarType::Float).normal_(0, 1, generator_);
}

}  // namespace tde::transforms
