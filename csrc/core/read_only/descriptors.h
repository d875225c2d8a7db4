// Reaches a file without disturbing the process. A descriptor that is already open leads even to a
// deleted file, whereas closing one of our own would drop the process's fcntl locks on that file.
#pragma once

#include <c10/util/FunctionRef.h>

#include "core/read_only/proc_maps.h"

namespace tde {

/// Calls `use` with descriptors that may be of the wanted file, until it returns true. It may be
/// called on another thread, while this one waits. Averaged over the calls, the cost of finding a
/// file does not grow with the number that are open.
void with_descriptor_of(const FilePosition& wanted, c10::function_ref<bool(int)> use);

}  // namespace tde
