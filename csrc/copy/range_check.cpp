#include "copy/range_check.h"

#include <atomic>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "copy/isa.h"
#include "copy/plan.h"

namespace tde::copy {
namespace {

using Check = bool (*)(const std::byte* values, int64_t count, const Range& range);

/// The bounds of `range` as values of T, rounded inward.
template <class T>
std::pair<T, T> bounds(const Range& range) {
  using Limits = std::numeric_limits<T>;
  if constexpr (std::is_integral_v<T>) {
    return {std::cmp_less(range.lowest, Limits::min()) ? Limits::min() : T(range.lowest),
            std::cmp_greater(range.highest, Limits::max()) ? Limits::max() : T(range.highest)};
  } else {
    const auto low = static_cast<T>(range.lowest_real);
    const auto high = static_cast<T>(range.highest_real);
    return {low < range.lowest_real ? std::nextafter(low, high) : low,
            high > range.highest_real ? std::nextafter(high, low) : high};
  }
}

template <class T>
bool all_inside(const std::byte* values, int64_t count, const Range& range) {
  using Mask = std::conditional_t<std::is_integral_v<T>, T,
                                  std::conditional_t<sizeof(T) == 4, int32_t, int64_t>>;
  const auto [low, high] = bounds<T>(range);
  if constexpr (std::is_integral_v<T>) {
    // A type's own range is 2^n wide, so every distance from `low` must fit n bits.
    using Bits = std::make_unsigned_t<T>;
    if (const auto width = static_cast<Bits>(Bits(high) - Bits(low)); (width & (width + 1U)) == 0) {
      Bits seen = 0;
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) {
        seen |= static_cast<Bits>(load<Bits>(values + i * sizeof(T)) - Bits(low));
      }
      return seen <= width;
    }
  }
  Mask inside = -1;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i) {
    const T value = load<T>(values + i * sizeof(T));
    inside &= (value >= low ? Mask(-1) : Mask(0)) & (value <= high ? Mask(-1) : Mask(0));
  }
  return inside != 0;
}

Check check_for(ScalarType type) {
  return visit_number_type(type, []<class T>(std::type_identity<T>) -> Check {
    if constexpr (std::is_arithmetic_v<T> && !std::is_same_v<T, bool>) {
      return best_build<all_inside<T>>();
    }
    return nullptr;
  });
}

bool all_inside(IntArrayRef shape, const Source& from, const Range& range, Runner runner) {
  const ScalarType type =
      check_for(from.element.type) != nullptr ? from.element.type : ScalarType::Float;
  const Check check = check_for(type);
  // With the source's own strides as the target's, the plan walks it in memory order.
  const Plan plan(shape, {nullptr, from.strides, type}, from, Rounding::Direct);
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

Range range_of(ScalarType type) {
  return visit_number_type(type, []<class T>(std::type_identity<T>) -> Range {
    if constexpr (std::is_integral_v<T>) {
      using Limits = std::numeric_limits<T>;
      const auto lowest = static_cast<double>(Limits::min());
      const double above = std::ldexp(1.0, Limits::digits);
      return {Limits::min(), Limits::max(), std::min(lowest, std::nextafter(lowest - 1, 0.0)),
              std::nextafter(above, 0.0)};
    }
    return {};
  });
}

bool Range::covers(ScalarType type) const {
  if (!c10::isIntegralType(type, /*includeBool=*/true)) {
    return false;
  }
  const Range values = range_of(type);
  return lowest <= values.lowest && values.highest <= highest;
}

std::optional<Dims> find_outside(IntArrayRef shape, const Source& from, const Range& range,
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
  Source rest = from;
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
