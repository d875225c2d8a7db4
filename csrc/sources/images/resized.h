// Our own Resized, as a view whose values are computed.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// If only ATen can read its image, the reading's `items` are the resized tensor.
Reading read_resized(py::handle resized, const Traits& traits, Attempt& attempt);

/// For ATen to resize as we do: the pixels that each new one is made of along an axis of a Work of
/// _images/work.py, their weights for uint8, and the bits after the point in those.
py::object taps_of(py::handle work, py::handle axis);

}  // namespace tde
