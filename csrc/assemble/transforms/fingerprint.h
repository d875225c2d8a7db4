// Sums up, in a few microseconds, everything that a plan for some transforms depends on.
#pragma once

#include "runtime/interpreter.h"

namespace tde::transforms {

/// A flat tuple, which is equal for two values only if their classes and contents are. It goes into
/// lists, tuples and dicts. For any other class, `ways[class]` says what to do:
/// - True: keep the value itself.
/// - None: keep only the class, so that the tuple keeps nothing of the program's alive.
/// - A function: go on with what it makes of the value.
/// - A tuple: go on with each attribute that it names, for which no descriptor is run. An item may
///   also be (dict or class, name), for an attribute of that. A class's or a module's attribute is
///   kept as it is, unless it is a dict.
/// The result is None for a value that is huge, or that holds itself.
py::object fingerprint(py::handle value, py::handle ways);

}  // namespace tde::transforms
