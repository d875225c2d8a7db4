// Tries an object's protocols in their fixed order.
#pragma once

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

enum class Manner : uint8_t {
  Natural,              ///< Every array has its own dtype and shape.
  LikeTorch,            ///< What torch reads item by item gets an ArrayView::sequence_type.
  LikeTorchGivenDtype,  ///< And an array of records is a sequence of rows.
};

inline Manner like_torch(bool dtype_given) {
  return dtype_given ? Manner::LikeTorchGivenDtype : Manner::LikeTorch;
}

/// For any object but a tensor. Raises if it offers protocols and none of them serves.
Reading read(py::handle object, const Traits& traits, Manner manner);

}  // namespace tde
