// What has been learnt of some nested data so far. One WalkContext serves every step of a
// conversion: finding the outline, and each walk over the rows.
#pragma once

#include "assemble/nested/dtype_inference.h"
#include "assemble/nested/fill_value.h"
#include "assemble/nested/precedent.h"
#include "assemble/nested/shape_check.h"
#include "assemble/nested/source_cache.h"
#include "sources/libraries.h"

namespace tde {

constexpr RaggedAdvice kAdviceForRaggedRows{
    "; pad() and pack() take rows of different lengths",
    "; the arrays within one sample differ in shape, so make a batch of each by itself"};

struct WalkContext {
  /// `locate` must outlive the context. With no `dtype`, it is inferred.
  WalkContext(Rules rules, std::optional<ScalarType> dtype, Locator locate)
      : rules(rules), locate(locate), dtype(dtype), sources(rules, dtype.has_value(), locate) {}

  /// Takes on the rules of stack(), pad() and their kin. The precedent may be null.
  void serve_batch(const FillValue& fill, Precedent* earlier, bool finds_subclasses) {
    sources.read_for_batch({.dtype = dtype.is_given() ? std::optional(dtype.type()) : std::nullopt,
                            .fills_nulls = fill.is_given()},
                           earlier != nullptr ? &earlier->time_unit : nullptr);
    nulls = &fill;
    root_is_item = true;
    keeps_history = true;
    stops_at_subclass = finds_subclasses;
    precedent = earlier;
    dtype.follow(earlier != nullptr ? earlier->type : std::nullopt);
  }

  /// Takes in a null, whose fill gives the dtype if nothing else does.
  void note_null() {
    if (nulls != nullptr && nulls->is_given()) {
      dtype.fall_back_on(dtype.type_of(nulls->kind()));
    }
  }

  /// Whether it is None, or an object of a library that stands for a null, as a row of Arrow may.
  bool stands_for_null(py::handle object) {
    const Traits traits = classify(object);
    if (object.is_none() || traits.library->is_null || traits.kind != Kind::Other ||
        !traits.agrees) {
      return object.is_none() || traits.library->is_null;
    }
    const auto& source = sources.recall(object, traits).source;
    return source && source->items && source->items.is_none();
  }

  Rules rules;
  Locator locate;
  DtypeInference dtype;
  SourceCache sources;
  /// Whether a tensor of one element may stand where a number is expected.
  bool takes_tensor_as_number = rules == Rules::Items;
  /// Whether tensors that autograd follows are left to ATen, so that the result has their history.
  bool keeps_history = false;
  /// Whether a tensor that overrides __torch_function__ is to throw MetSubclass.
  bool stops_at_subclass = false;
  Precedent* precedent = nullptr;
  /// Whether the root of each walk is itself an item of a sequence, as a row of a ragged batch is.
  bool root_is_item = false;
  /// If set, None is a null too. Nulls take this value, or are errors if there is none.
  const FillValue* nulls = nullptr;
  /// Ends the message about an item of the wrong length, with what to do about it.
  RaggedAdvice advice_if_ragged = kAdviceForRaggedRows;
  /// If set, it is called with every host array that a walk visits.
  std::function<void(const ArrayView&)> on_array;
  /// Whether discover_shape() has ended at an array that is not on the host.
  bool starts_on_device = false;
  /// Whether Python code gave items or numbers, which it may compute from any memory.
  bool met_lazy_values = false;
  /// Whether a result has had to leave some tensor to ATen.
  bool met_deferred = false;
};

struct MetSubclass : std::exception {};

/// Thrown for a SymInt or SymFloat, which only torch's own constructors can guard on.
struct SymbolicValue : std::exception {
  [[nodiscard]] const char* what() const noexcept override {
    return "a symbolic number has no dtype or value of its own";
  }
};

}  // namespace tde
