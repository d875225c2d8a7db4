// Tells what the batch calls convert from what they take apart, and from what they pass through.
#pragma once

#include "core/model/value_range.h"
#include "sources/classify.h"

namespace tde {

/// Lists count too. Nothing is read, so a broken array is one all the same.
bool is_array_or_number(py::handle object, const Traits& traits);

/// A dict of the columns of a table or a record, or a list of the rows of an array or a column that
/// holds objects. Null for an array of numbers, and for anything else.
py::object unwrapped(py::handle object, const Traits& traits);

enum class LeafKind : uint8_t { Nothing, Numbers, Containers, Objects };

/// What the first item that is not a null or NaN, inside any further lists, says that a list or
/// tuple holds. Tuples are containers as the items of the outermost list, at `depth` 0, and rows
/// inside any other.
LeafKind leaf_kind_of(py::handle list, int64_t depth = 0);
/// The same for one item of such a list.
LeafKind kind_of_item(py::handle item, int64_t depth = 0);

/// The one rule for whether a column is numbers or text: all of its values must agree. Raises
/// TypeError if `kind`, which is that of one item of `list`, is Numbers and another's is Objects,
/// or the reverse.
void require_one_kind(py::handle list, LeafKind kind, Locator locate);

}  // namespace tde
