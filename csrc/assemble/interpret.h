// Decides what an object amounts to: an array, a sequence to walk, or neither.
//
// torch takes only ndarrays, DLPack and the CUDA interface whole. Anything else it reads item by
// item, and so copies it, checks each value, and infers the dtype from the items. We read the same
// values in bulk, and this is where the rest of torch's behaviour is put back.
#pragma once

#include "core/decision.h"
#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// If there is no view, `items` may be the object itself, which is then a plain sequence.
struct Interpretation : Reading {
  /// Set for a view that torch would read item by item, to the dtype that it would infer.
  std::optional<ScalarType> item_type{};

  /// The dtype of the view's values, as the rules see it.
  [[nodiscard]] ScalarType type() const { return item_type.value_or(view->element.type); }
};

/// For any object but a tensor. Raises if it offers protocols and none of them serves. Only
/// Rules::Items gives an item_type, and then, with `dtype_given`, records count as rows.
Interpretation interpret(py::handle object, const Traits& traits, Rules rules,
                         bool dtype_given = false);

/// Why a list is copied, and whatever else torch reads item by item.
constexpr const char* kSequenceReason = "torch reads it as a sequence, and copies every sequence";

/// Makes `request` ask for what torch would make of the items of `source`, which has an item_type.
void request_as_items(Request& request, const Interpretation& source);

}  // namespace tde
