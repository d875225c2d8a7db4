#include "core/model/overlap.h"

#include <c10/util/accumulate.h>

#include <algorithm>

namespace tde {
namespace {

bool spans_meet(const Block& a, const Block& b) {
  const Span first = span_of(a);
  const Span second = span_of(b);
  return !a.empty() && !b.empty() && std::less<>()(a.data + first.low, b.data + second.high) &&
         std::less<>()(b.data + second.low, a.data + first.high);
}

}  // namespace

bool overlaps_itself(const Block& block) {
  if (block.empty()) {
    return false;
  }
  const int64_t size = size_of(block.element.type);
  if (c10::multiply_integers(block.shape) * size > span_of(block).size()) {
    return true;
  }
  c10::SmallVector<std::pair<int64_t, int64_t>, 6> axes;
  for (size_t d = 0; d < block.shape.size(); ++d) {
    if (block.shape[d] > 1) {
      axes.emplace_back(std::abs(block.strides[d]), block.shape[d]);
    }
  }
  std::sort(axes.begin(), axes.end());
  // An axis that steps over everything inside it causes no overlap. In all but contrived layouts
  // each one does, and otherwise the offsets of the tangled inner axes are compared one by one.
  size_t tangled = 0;
  int64_t reach = size;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].first < size) {
      return true;
    }
    tangled = axes[i].first < reach ? i + 1 : tangled;
    reach += axes[i].first * (axes[i].second - 1);
  }
  std::vector<int64_t> offsets(tangled > 0 ? 1 : 0);
  for (size_t i = 0; i < tangled; ++i) {
    const size_t inner = offsets.size();
    offsets.resize(inner * axes[i].second);
    for (size_t k = inner; k < offsets.size(); ++k) {
      offsets[k] = offsets[k - inner] + axes[i].first;
    }
  }
  std::ranges::sort(offsets);
  return std::ranges::adjacent_find(
             offsets, [size](int64_t a, int64_t b) { return b - a < size; }) != offsets.end();
}

bool may_overlap(const ArrayView& view, const Block& block) {
  bool meets = false;
  const auto note = [&](const Block& read) { meets = meets || spans_meet(read, block); };
  if (view.computed) {
    view.computed->for_each_input([&](IntArrayRef shape, const Input& input) {
      note({const_cast<std::byte*>(input.data), Dims(shape), Dims(input.strides), input.element});
    });
  } else {
    for_each_block(view, [&](const Block& part, int64_t, int64_t) { note(part); });
  }
  return meets;
}

}  // namespace tde
