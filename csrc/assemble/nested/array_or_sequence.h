// Decides what an object amounts to: an array, a sequence to walk, or neither.
//
// torch takes only ndarrays, DLPack and the CUDA interface whole. Anything else it reads item by
// item, and so copies it, checks each value, and infers the dtype from the items. The items are
// therefore the truth, and a buffer, an interface or __array__ is only a faster way to them. We
// take that way when the library is known to agree, or when the lengths and both ends do, and then
// put the rest of torch's behaviour back. Otherwise the items are read.
#pragma once

#include "core/convert/share_or_copy.h"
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

/// Who is asking what an object is.
struct Inquiry {
  /// Only Rules::Items gives an item_type. Rules::Cast is for asarray(), to which bytes are bytes.
  Rules rules;
  bool dtype_given = false;  ///< Under Rules::Items, records and bytes then count as rows.
  bool is_item = false;      ///< Whether the object is inside a sequence.
  std::optional<bool> copy{};
  std::optional<c10::Device> device{};
  // These two are as in Attempt.
  bool keeps_lists = false;
  ValueRequest request{};
};

/// For any object but a tensor. Raises if it offers protocols and none of them serves.
Interpretation interpret(py::handle object, const Traits& traits, const Inquiry& inquiry);

/// Whether an ndarray's memory may be read with no questions asked. Inside a sequence torch reads
/// one item by item, and a subclass can change what its items are.
inline bool is_taken_whole(const Traits& ndarray, Rules rules, bool is_item) {
  return ndarray.agrees || !is_item || rules == Rules::Stack;
}

/// Why a list is copied, and whatever else torch reads item by item.
constexpr const char* kSequenceReason = "torch reads it as a sequence, and copies every sequence";

/// Makes `request` ask for what torch would make of the items of `source`, which has an item_type.
void request_as_items(Request& request, const Interpretation& source);

}  // namespace tde
