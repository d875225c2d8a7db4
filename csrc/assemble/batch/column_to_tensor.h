// Makes one tensor of a column of numbers, or of lists of equal length.
#pragma once

#include "assemble/nested/shape_check.h"
#include "core/convert/share_or_copy.h"
#include "core/model/value_range.h"
#include "sources/reading.h"

namespace tde {

/// Ends the message about a ragged column that has no function.
constexpr RaggedAdvice kAdviceForRaggedField{
    "; for ragged rows, give this key a function in fields, such as pad or pack",
    "; the arrays within one sample differ in shape, so hold them in a tuple for a batch of each"};

/// For a reading that several views or tensors keep alive together.
using SharedOwner = std::shared_ptr<Owner>;

/// `column.leaf()` holds Numbers or Nulls, in memory that nothing changes. One chunk that needs no
/// work is shared, with read-only protection. A null becomes `nulls` in the pass that copies, and
/// is a ValueError if that is None. Lists of unequal length are a ValueError that suggests pad().
at::Tensor column_to_tensor(OwnedColumn source, ScalarType type, py::handle nulls, Locator locate,
                            const PlaceOptions& place);

}  // namespace tde
