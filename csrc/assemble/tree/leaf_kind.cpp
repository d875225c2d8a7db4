#include "assemble/tree/leaf_kind.h"

#include "assemble/tree/container.h"
#include "sources/libraries.h"
#include "sources/numpy.h"

namespace tde {

bool is_array_or_number(py::handle object, const Traits& traits) {
  switch (traits.kind) {
    case Kind::String:
    case Kind::Bytes:
    case Kind::Storage:
    case Kind::Symbolic:
      return false;
    case Kind::NumPyScalar:
      return traits.scalar_type != ScalarType::Undefined || is_long_double(object);
    case Kind::NdArray:
      return !holds_text(object);
    case Kind::Other: {
      const auto is_offered = [&](Offer offer) { return offers(object, traits, offer); };
      return !PyType_Check(object.ptr()) &&
             (traits.offers != 0 || PyObject_CheckBuffer(object.ptr()) != 0 ||
              PyCapsule_IsValid(object.ptr(), "dltensor") != 0 ||
              PyCapsule_IsValid(object.ptr(), "dltensor_versioned") != 0 ||
              std::ranges::any_of(std::array{Offer::DLPack, Offer::CudaArrayInterface,
                                             Offer::ArrayInterface, Offer::ArrayMethod},
                                  is_offered));
    }
    default:
      return true;
  }
}

LeafKind leaf_kind_of(py::handle list, int64_t depth) {
  require_stack();
  for (int64_t i = 0; i < PySequence_Fast_GET_SIZE(list.ptr()); ++i) {
    const py::object item = hold(PySequence_Fast_GET_ITEM(list.ptr(), i));
    const Traits traits = classify(item);
    LeafKind leaves = LeafKind::Nothing;
    if (PyList_Check(item.ptr()) || (depth > 0 && PyTuple_CheckExact(item.ptr()))) {
      leaves = depth > kMaxDims ? LeafKind::Numbers : leaf_kind_of(item, depth + 1);
    } else if (traits.is_table || traits.library->is_sparse || Container::of(item, traits)) {
      leaves = LeafKind::Containers;
    } else if (!item.is_none()) {
      leaves = is_array_or_number(item, traits) ? LeafKind::Numbers : LeafKind::Objects;
    }
    if (leaves != LeafKind::Nothing) {
      return leaves;
    }
    check_signals();
  }
  return LeafKind::Nothing;
}

}  // namespace tde
