#include "copy/range_check.h"

#include <atomic>
#include <utility>

#include "copy/kernels/table.h"
#include "copy/plan.h"

namespace tde::copy {
namespace {

bool all_inside(IntArrayRef shape, const Input& from, const Range& range, Runner runner) {
  const ScalarType type = kernels().find_range_test(from.element.type) != nullptr
                              ? from.element.type
                              : ScalarType::Float;
  const RangeTest check = kernels().find_range_test(type);
  // With the source's own strides as the target's, the plan walks it in memory order.
  const Plan plan(shape, {nullptr, from.strides, type}, from);
  std::atomic<bool> inside = true;
  schedule(plan.tiles(), plan.traffic() / 2, runner, [&](int64_t first, int64_t last) {
    plan.read(from.data, first, last, [&](const std::byte* values, int64_t count) {
      if (!check(values, count, range)) {
        inside = false;
      }
    });
  });
  return inside;
}

}  // namespace

std::optional<Dims> find_outside(IntArrayRef shape, const Input& from, const Range& range,
                                 Runner runner) {
  Dims extents(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 0) {
      return std::nullopt;
    }
    if (from.strides[d] == 0) {
      extents[d] = 1;
    }
  }
  if (all_inside(extents, from, range, runner)) {
    return std::nullopt;
  }
  // Halve each dimension in turn, keeping the first half that has such a value.
  Dims index(shape.size());
  Input rest = from;
  for (size_t d = 0; d < shape.size(); ++d) {
    while (extents[d] > 1) {
      const int64_t whole = std::exchange(extents[d], extents[d] / 2);
      if (all_inside(extents, rest, range, runner)) {
        index[d] += extents[d];
        rest.data += extents[d] * from.strides[d];
        extents[d] = whole - extents[d];
      }
    }
  }
  return index;
}

}  // namespace tde::copy
