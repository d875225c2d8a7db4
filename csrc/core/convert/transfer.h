// Runs the copy engine over a host ArrayView, whether that is one block or many.
#pragma once

#include "copy/schedule.h"
#include "core/model/array_view.h"

namespace tde {

/// `to` has the view's shape. No value is checked. Large copies release the GIL.
void transfer(const ArrayView& view, const Target& to, copy::Runner runner = without_gil);

}  // namespace tde
