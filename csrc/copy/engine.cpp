#include "copy/engine.h"

#include <algorithm>

#include "copy/broadcast.h"

namespace tde::copy {
namespace {

/// The element count if both sides are one row-major run, and else -1.
int64_t run_length(IntArrayRef shape, const Target& to, const Input& from) {
  if (is_packed(from.element) || to.affine) {
    return -1;
  }
  const int64_t to_size = size_of(to.type);
  const int64_t from_size = size_of(from.element.type);
  int64_t count = 1;
  for (size_t d = shape.size(); d-- > 0; count *= shape[d]) {
    if (shape[d] > 1 &&
        (to.strides[d] != count * to_size || from.strides[d] != count * from_size)) {
      return -1;
    }
  }
  return count;
}

}  // namespace

void copy(IntArrayRef shape, const Target& to, const Input& from, Runner runner) {
  if (is_empty(shape)) {
    return;
  }
  if (const int64_t count = run_length(shape, to, from); count > 0) {
    const Conversion conversion(from.element, to.type, to.through_double);
    const int64_t to_size = size_of(to.type);
    const int64_t from_size = size_of(from.element.type);
    schedule(count, count * (to_size + from_size), runner, [&](int64_t first, int64_t last) {
      conversion(to.data + first * to_size, from.data + first * from_size, last - first);
    });
    return;
  }
  if (converts_repeats(shape, to, from)) {
    convert_then_repeat(shape, to, from, runner);
    return;
  }
  const Plan plan(shape, to, from);
  schedule(plan.tiles(), plan.traffic(), runner,
           [&](int64_t first, int64_t last) { plan.run(to.data, from.data, first, last); });
}

void fill(IntArrayRef shape, const Target& to, const std::byte* value, Runner runner) {
  const Dims nowhere(shape.size());
  copy(shape, to, {value, nowhere, {to.type}}, runner);
}

bool Batch::add_unless_short(IntArrayRef shape, const Target& to, const Input& from) {
  constexpr int64_t kLongestShortRun = 2048;
  if (const int64_t count = run_length(shape, to, from); count >= 0 && count <= kLongestShortRun) {
    if (count > 0) {
      Conversion(from.element, to.type, to.through_double)(to.data, from.data, count);
    }
    return false;
  }
  add(shape, to, from);
  return true;
}

void Batch::add(IntArrayRef shape, const Target& to, const Input& from) {
  if (is_empty(shape)) {
    return;
  }
  const auto same = [](IntArrayRef a, IntArrayRef b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end(), std::equal_to<>());
  };
  if (plans_.empty() || last_.element != from.element || last_.type != to.type ||
      last_.through_double != to.through_double || last_.affine != to.affine ||
      !same(shape, last_.shape) || !same(from.strides, last_.from_strides) ||
      !same(to.strides, last_.to_strides)) {
    plans_.emplace_back(shape, to, from);
    last_ = {Dims(shape), Dims(to.strides),  Dims(from.strides), from.element,
             to.type,     to.through_double, to.affine};
  }
  add_like_last(to.data, from.data);
}

void Batch::run(Runner runner) {
  if (jobs_.empty()) {
    return;
  }
  schedule(jobs_.back().end_tile, traffic_, runner, [&](int64_t first, int64_t last) {
    auto job = std::partition_point(jobs_.begin(), jobs_.end(),
                                    [&](const Job& each) { return each.end_tile <= first; });
    for (; first < last; first = (job++)->end_tile) {
      const Plan& plan = plans_[job->plan];
      const int64_t start = job->end_tile - plan.tiles();
      plan.run(job->to, job->from, first - start, std::min(last, job->end_tile) - start);
    }
  });
  jobs_.clear();
  plans_.clear();
  traffic_ = 0;
}

}  // namespace tde::copy
