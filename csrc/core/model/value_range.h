// Whether values fit a dtype, checked before anything is written, and the errors for those that
// do not. Nothing here is for Rules::Cast, which checks no value.
#pragma once

#include "copy/range.h"
#include "core/model/array_view.h"
#include "core/model/rules.h"

namespace tde {

/// Spells out an index for an error message: "data[3][1]".
using Locator = c10::function_ref<std::string(IntArrayRef)>;
inline constexpr auto locate_in_data = [](IntArrayRef index) { return "data" + index_text(index); };

/// The values that the integer type `to` is taken to hold.
copy::Range range_for(ScalarType to, Rules rules);

/// Whether any value of `from` could fail require_fit().
bool may_not_fit(ScalarType from, ScalarType to, Rules rules);

/// Deals with complex `from` and real `to` as `rules` say; other pairs pass.
void require_real(ScalarType from, ScalarType to, Rules rules, Locator locate);

/// Raises unless every value can be stored as `to`. Writes nothing.
void require_fit(const ArrayView& view, ScalarType to, Rules rules, Locator locate);

/// The first element of an input, as an exact Python number.
py::object python_number(const Input& element);

constexpr const char* kAdviceForNull = "; give nulls= a number to fill it with";
/// Raises the ValueError for a null that has no fill value.
[[noreturn]] void refuse_null(const std::string& where, const char* advice = kAdviceForNull);
/// The `where` of an error that refuse_null() has raised. No value for any other error.
std::optional<std::string> place_of_null(const py::error_already_set& error);

/// Raises the error for a Python int or float that `to` cannot hold.
[[noreturn]] void raise_misfit(py::handle value, ScalarType to, Rules rules,
                               const std::string& where);

}  // namespace tde
