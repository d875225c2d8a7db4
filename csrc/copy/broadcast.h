// Conversions of a source that repeats its values, which has a stride of zero along some axes.
//
// Each distinct value is converted once, into a buffer, and a plain copy then repeats it.
#pragma once

#include "copy/element.h"
#include "copy/schedule.h"

namespace tde::copy {

/// Whether the copy changes values, and repeats them often enough to repay the buffer.
bool converts_repeats(IntArrayRef shape, const Target& to, const Input& from);

void convert_then_repeat(IntArrayRef shape, const Target& to, const Input& from, Runner runner);

}  // namespace tde::copy
