// Which segments a process keeps: a worker those that it writes its batches to, and its parent
// those that it has mapped. Everything here needs the GIL.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>

#include "core/memory/segment.h"

namespace tde {

/// Whether other processes can open the segments of this one.
bool can_send_references();
/// In a worker: a storage in a segment, reusing a slot if one of its size is free. Null if the
/// process has as many segments as it can afford.
c10::Storage allocate_in_segment(int64_t bytes);
/// Whether the tensor's memory came from allocate_in_segment() in this process.
bool is_in_own_segment(const at::Tensor& tensor);
/// Call it after each batch. It closes the segments that have long been idle.
void age_segments();
/// Call it at intervals. If nothing has been allocated since the last call, free memory beyond a
/// few batches goes back to the system.
void trim_idle_segments();

/// A few bytes from which another process can make the same tensor, once. It keeps the memory from
/// being reused until then. No value for a tensor that is more than a plain view of our own
/// segment.
std::optional<std::string> make_reference(const at::Tensor& tensor);

/// Says whether to keep the segments of a process mapped between its batches. If it does, it must
/// arrange for forget_segments_of() to be called.
using KeepsMapped = c10::function_ref<bool(int process)>;
at::Tensor follow_reference(std::string_view reference, KeepsMapped keeps_mapped,
                            Segment::AskForDescriptor ask);

/// Each segment of that process is then unmapped with the last tensor over it.
void forget_segments_of(int process);
/// For a forked child, to which none of the segments belong.
void forget_all_segments();

}  // namespace tde
