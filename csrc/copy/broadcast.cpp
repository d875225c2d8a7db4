#include "copy/broadcast.h"

#include <c10/util/accumulate.h>

#include <cstdlib>
#include <memory>

#include "copy/engine.h"

namespace tde::copy {
namespace {

constexpr int64_t kLeastRepeats = 4;
/// A smaller copy is done before a second one could be planned.
constexpr int64_t kLeastRepeatedCount = 2048;
constexpr int64_t kMostDistinctBytes = int64_t{256} << 10;

/// The shape with each repeating axis cut down to one element.
Dims distinct_shape(IntArrayRef shape, const Input& from) {
  Dims distinct(shape);
  for (size_t d = 0; d < shape.size(); ++d) {
    if (from.strides[d] == 0) {
      distinct[d] = 1;
    }
  }
  return distinct;
}

/// Halves the distinct values across the axis along which the target is slowest.
void convert_in_halves(IntArrayRef shape, IntArrayRef distinct, Target to, Input from,
                       Runner runner) {
  const auto reach = [&](size_t d) { return distinct[d] > 1 ? std::abs(to.strides[d]) : -1; };
  size_t axis = 0;
  for (size_t d = 1; d < shape.size(); ++d) {
    axis = reach(d) > reach(axis) ? d : axis;
  }
  Dims half(shape);
  half[axis] /= 2;
  convert_then_repeat(half, to, from, runner);
  to.data += half[axis] * to.strides[axis];
  from.data += half[axis] * from.strides[axis];
  half[axis] = shape[axis] - half[axis];
  convert_then_repeat(half, to, from, runner);
}

}  // namespace

bool converts_repeats(IntArrayRef shape, const Target& to, const Input& from) {
  if (from.element == Element{to.type} || is_packed(from.element) || to.affine) {
    return false;
  }
  const int64_t count = c10::multiply_integers(shape);
  return count >= kLeastRepeatedCount &&
         count / c10::multiply_integers(distinct_shape(shape, from)) >= kLeastRepeats;
}

void convert_then_repeat(IntArrayRef shape, const Target& to, const Input& from, Runner runner) {
  const Dims distinct = distinct_shape(shape, from);
  Dims strides(shape.size());
  int64_t bytes = size_of(to.type);
  for (size_t d = shape.size(); d-- > 0; bytes *= distinct[d]) {
    strides[d] = distinct[d] > 1 ? bytes : 0;
  }
  if (bytes > kMostDistinctBytes) {
    convert_in_halves(shape, distinct, to, from, runner);
    return;
  }
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would clear the bytes first.
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(bytes);
  copy(distinct, {buffer.get(), strides, to.type, to.through_double}, from, runner);
  copy(shape, to, {buffer.get(), strides, {to.type}}, runner);
}

}  // namespace tde::copy
