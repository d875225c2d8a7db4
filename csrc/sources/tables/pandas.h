// pandas as one array. Its adapter in Python takes it apart and knows what is null; this only acts
// on the answer, and reads the commonest kind of Series without asking.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

Reading read_pandas(py::handle object, const Traits& traits, Attempt& attempt);

}  // namespace tde
