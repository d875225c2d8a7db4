// Views a Column as one array: lists of equal length become dimensions, and a table becomes rows
// by columns. No value is copied, except to decode a dictionary, runs or a list view.
#pragma once

#include "sources/reading.h"

namespace tde {

/// What a message calls a column of an Arrow type that is not a number.
std::string arrow_type_text(const Column& values);

/// Whether to_matrix() takes a column of this type. If not, `attempt` is told why.
bool can_be_matrix(const Column& type, Attempt& attempt);

/// Notes the width of each level of lists. Raises ValueError for nulls and for ragged lists.
void require_rectangular(Column& column, const std::string& label = "");

/// Raises as require_rectangular() does.
ArrayView to_matrix(OwnedColumn source, Protocol protocol);

/// As to_matrix(), with the nulls marked. If the lists are ragged it gives `items` instead, or
/// raises if those are null. A table's children need not have its chunks.
Reading to_matrix_with_nulls(OwnedColumn source, Protocol protocol, py::handle items = {});

/// As to_matrix(), for a column that needs no decoding, has no nulls, and knows the widths of its
/// lists.
ArrayView view_rectangular(OwnedColumn source, Protocol protocol);

}  // namespace tde
