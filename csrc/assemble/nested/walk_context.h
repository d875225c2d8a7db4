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

/// What a walk does with a tensor that is more than its values.
struct TensorPolicy {
  /// Whether one that autograd follows is left to ATen, so that the result has its history.
  bool keeps_history = false;
  /// Whether one that overrides __torch_function__ throws MetSubclass.
  bool stops_at_subclass = false;
};

/// What the walks have come upon that changes how the result must be made.
struct Findings {
  bool starts_on_device =
      false;  ///< discover_shape() has ended at an array that is not on the host.
  bool met_lazy_values = false;  ///< Python code gave items, which it may compute from any memory.
  bool met_deferred = false;     ///< A result has had to leave some tensor to ATen.
};

struct WalkContext {
  /// `locate` must outlive the context. With no `dtype`, it is inferred.
  WalkContext(Rules rules, std::optional<ScalarType> dtype, Locator locate)
      : rules(rules), locate(locate), dtype(dtype), sources(rules, dtype.has_value(), locate) {}

  /// For stack(), pad() and their kin. The precedent may be null.
  WalkContext(const DtypeInference& inference, Locator locate, const FillValue& fill,
              Precedent* earlier, bool stops_at_subclass)
      : rules(Rules::Batch),
        locate(locate),
        dtype(inference),
        sources(rules, dtype.is_given(), locate),
        tensors{.keeps_history = true, .stops_at_subclass = stops_at_subclass},
        precedent(earlier),
        nulls(&fill) {
    sources.serve_batch({.dtype = dtype.is_given() ? std::optional(dtype.type()) : std::nullopt,
                         .fills_nulls = fill.is_given()},
                        earlier != nullptr ? &earlier->time_unit : nullptr);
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
  TensorPolicy tensors;
  Precedent* precedent = nullptr;
  /// If set, None is a null too. Nulls take this value, or are errors if there is none.
  const FillValue* nulls = nullptr;
  /// Ends the message about an item of the wrong length, with what to do about it.
  RaggedAdvice advice_if_ragged = kAdviceForRaggedRows;
  /// If set, it is called with every host array that a walk visits.
  std::function<void(const ArrayView&)> on_array;
  Findings findings;
};

struct MetSubclass : std::exception {};

/// Thrown for a SymInt or SymFloat, which only torch's own constructors can guard on.
struct SymbolicValue : std::exception {
  [[nodiscard]] const char* what() const noexcept override {
    return "a symbolic number has no dtype or value of its own";
  }
};

}  // namespace tde
