// A batch of a Tensor subclass has the class that torch.stack would give it.
#pragma once

#include "assemble/nested/walk_context.h"
#include "core/memory/placement.h"
#include "runtime/upcalls.h"
#include "sources/dataset/dataset.h"

namespace tde {

inline bool leaves_in_place(const PlaceOptions& place) {
  return !place.device && !place.pin_memory;
}

/// `convert(stops_at_subclass)` makes the call's result of `rows`, which is plain if it does not
/// stop. If it `only_stacks`, torch.stack may make the batch in its place.
inline py::object keeping_class(py::handle rows, bool only_stacks,
                                c10::function_ref<py::object(bool)> convert) {
  try {
    return convert(true);
  } catch (const MetSubclass&) {
    const std::optional<Dataset> dataset = Dataset::of(rows, classify(rows));
    const py::object taken = dataset ? dataset->read().taken : hold(rows);
    const py::object tensors = taken ? taken : upcall::rows_of_tuples(rows, true);
    const py::object stacked = only_stacks ? upcall::stack_subclasses(tensors) : py::none();
    return stacked.is_none() ? upcall::with_class_of(tensors, convert(false)) : stacked;
  }
}

}  // namespace tde
