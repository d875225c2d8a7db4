// Copies a host ArrayView, whole or in parts, and checks beforehand that its values fit.
#pragma once

#include "copy/engine.h"
#include "copy/range_check.h"
#include "core/array_view.h"

namespace tde {

/// Which values an integer type is taken to hold, and what is raised for the others.
enum class Fit : uint8_t {
  /// As torch stores the items of a sequence: a negative integer wraps into an unsigned type if its
  /// magnitude fits. Complex values lose their imaginary part, with a warning.
  LikeTorch,
  /// Exactly its own values, or OverflowError. Complex into real is a TypeError.
  Exact,
};

/// Spells out an index for an error message: "data[3][1]".
using Locator = c10::function_ref<std::string(IntArrayRef)>;
inline constexpr auto locate_in_data = [](IntArrayRef index) { return "data" + index_text(index); };

/// `to` is an integer type.
copy::Range range_for(ScalarType to, Fit fit);

/// Whether any value of `from` could fail require_fit().
bool may_not_fit(ScalarType from, ScalarType to, Fit fit);

/// Deals with complex `from` and real `to` as `fit` says; other pairs pass.
void require_real(ScalarType from, ScalarType to, Fit fit, Locator locate);

/// Raises unless every value can be stored as `to`. Writes nothing.
void require_fit(const ArrayView& view, ScalarType to, Fit fit, Locator locate);

/// Raises the error for a Python int or float that `to` cannot hold.
[[noreturn]] void raise_misfit(py::handle value, ScalarType to, Fit fit, const std::string& where);

/// `to` has the view's shape. Large copies release the GIL.
void transfer(const ArrayView& view, const Target& to, copy::Rounding rounding);

}  // namespace tde
