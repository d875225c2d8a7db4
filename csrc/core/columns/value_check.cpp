#include "core/columns/value_check.h"

#include "copy/range_check.h"

namespace tde {

bool ValueCheck::is_suspect(const Column& values, size_t chunk) const {
  const Column& leaf = values.leaf();
  if (!allows_nulls && stores_nulls(values, chunk)) {
    return true;
  }
  if (leaf.form == Column::Form::Nulls || !may_not_fit(leaf.element.type, type, Rules::Exact)) {
    return false;
  }
  const Block all = Cursor::over(leaf, chunk).numbers();
  return !is_integer(type) || c10::isComplexType(all.element.type) ||
         (!all.empty() &&
          copy::find_outside(all.shape, all.input(), range_for(type, Rules::Exact), without_gil));
}

void ValueCheck::require(Cursor values, Locator locate,
                         c10::function_ref<void(const std::string&)> refuse) const {
  for (int64_t at = 0; at < values.count; check_signals()) {
    Cursor run = values.resolve(values.first + at);
    if (run.column == nullptr) {
      if (!allows_nulls) {
        refuse(locate(at));
      }
      ++at;
      continue;
    }
    for (; at + run.count < values.count; ++run.count) {  // Neighbours are checked together.
      const Cursor next = values.resolve(values.first + at + run.count);
      if (next.column == nullptr || next.first != run.end()) {
        break;
      }
    }
    ArrayView view;
    static_cast<Block&>(view) = run.numbers();
    require_fit(view, type, Rules::Exact, [&](IntArrayRef inner) {
      return inner.empty() ? locate({}) : locate(at + inner[0]);
    });
    at += run.count;
  }
}

}  // namespace tde
