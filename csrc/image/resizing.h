// Carries out a Work on the way into a target, with a few rows of scratch.
#pragma once

#include "copy/computed.h"
#include "image/work.h"

namespace tde::image {

/// The result has the axes (height, width, channel), and the source's type.
std::shared_ptr<const copy::Computed> computed(const Work& work);

}  // namespace tde::image
