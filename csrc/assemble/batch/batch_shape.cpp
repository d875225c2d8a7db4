#include "assemble/batch/batch_shape.h"

#include <c10/core/CPUAllocator.h>

namespace tde {

void BatchShape::make_ragged(int64_t axis, int64_t limit, int64_t multiple, Truncation truncation) {
  axes_[axis] = {.limit = limit, .multiple = multiple, .is_ragged = true, .truncation = truncation};
  last_ragged_ = std::max(last_ragged_, axis);
}

int64_t BatchShape::note_new(int64_t axis, int64_t length, Locator locate) {
  Axis& each = axes_[axis];
  if (!each.is_ragged && each.longest >= 0) {
    fail(PyExc_ValueError, "expected length ", each.longest, " along axis ", axis - 1, " at ",
         locate({}), ", as in the rows before it, but found ", length, advice_);
  }
  if (each.limit >= 0 && length > each.limit) {
    if (each.truncation == Truncation::None) {
      fail(PyExc_ValueError, "expected a length of at most ", each.limit, " along axis ", axis - 1,
           " at ", locate({}), ", but found ", length,
           "; truncate=True keeps its start, and truncate='left' its end");
    }
    length = each.limit;
  }
  return each.longest = length;
}

void BatchShape::consult(Precedent* precedent) {
  if (precedent == nullptr) {
    return;
  }
  for (size_t axis = 0; precedent->shape.size() == axes_.size() && axis < axes_.size(); ++axis) {
    if (Axis& each = axes_[axis]; each.longest < 0 && !each.is_ragged) {
      each.longest = precedent->shape[axis];
    }
  }
  precedent->shape = shape();
}

Dims BatchShape::shape() const {
  Dims shape;
  int64_t size = 1;
  for (const Axis& each : axes_) {
    const int64_t length = each.limit >= 0 ? each.limit : std::max<int64_t>(each.longest, 0);
    shape.push_back(
        length > kMaxBytes ? length : (length + each.multiple - 1) / each.multiple * each.multiple);
    if (__builtin_mul_overflow(size, std::max<int64_t>(shape.back(), 1), &size) ||
        size > kMaxBytes) {
      fail(PyExc_MemoryError, "cannot allocate a batch whose shape starts ", tuple_text(shape));
    }
  }
  return shape;
}

void BatchShape::require_room() const {
  check_signals();
  int64_t size = 1;
  const Dims whole = shape();
  for (size_t axis = 0; axis < (is_joined_ ? 1 : whole.size()); ++axis) {
    size *= std::max<int64_t>(whole[axis], 1);
  }
  // Memory that is never touched costs nothing.
  c10::GetCPUAllocator()->allocate(size);
}

}  // namespace tde
