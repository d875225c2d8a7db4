#include "assemble/interpret.h"

#include "sources/libraries.h"
#include "sources/numpy.h"
#include "sources/protocols.h"

namespace tde {
namespace {

/// Follows item 0 down, as torch does, for at most `levels` levels. Stops early at an ndarray or
/// an empty sequence, and gives null where torch would fail. `levels` is left at those not taken.
py::object first_leaf(py::handle object, const Traits& traits, int64_t& levels) {
  py::object item = hold(object);
  for (; levels > 0 && PySequence_Check(item.ptr()) != 0; --levels) {
    const bool is_root = item.is(object);
    if (!is_root && classify(item).kind == Kind::NdArray) {
      break;
    }
    const Py_ssize_t length = PySequence_Size(item.ptr());
    if (length == 0) {
      break;
    }
    PyObject* next = nullptr;
    if (length > 0) {
      const char* indexer = is_root ? traits.library->by_position : nullptr;
      next = PySequence_GetItem(
          (indexer != nullptr ? py::getattr(item, indexer, item) : item).ptr(), 0);
    }
    if (next == nullptr) {
      Refusal().declined();
      return {};
    }
    item = steal_or_throw(next);
  }
  return item;
}

bool torch_takes_whole(const Traits& traits, const ArrayView& view) {
  return !traits.is_sequence || view.ndim() == 0 || traits.type_offers(Offer::DLPack) ||
         view.protocol == Protocol::DLPack || view.protocol == Protocol::CudaArrayInterface;
}

/// torch infers a dtype from the items that a sequence yields, so one item is fetched to see what
/// they are. No value if torch could not read them. As torch sees nothing inside an empty sequence,
/// the view is cut off after its first empty dimension.
std::optional<ScalarType> infer_item_type(py::handle object, const Traits& traits,
                                          Reading& reading) {
  ArrayView& view = *reading.view;
  const ScalarType own = view.element.type;
  if (reading.yields == Yields::NoRows) {
    return std::nullopt;
  }
  if (reading.yields == Yields::OwnScalars && !view.empty()) {
    return own;
  }
  int64_t levels = view.ndim();
  const py::object leaf = first_leaf(object, traits, levels);
  if (!leaf) {
    return std::nullopt;
  }
  const Kind kind = classify(leaf).kind;
  const int64_t depth = view.ndim() - levels;
  if (kind == Kind::NdArray || kind == Kind::NumPyScalar) {
    return own;
  }
  if (levels > 0 && view.shape[depth] == 0) {
    view.shape.resize(depth + 1);
    view.element = {inferred_type(Kind::Float)};
    view.strides = row_major_strides(view.shape, size_of(view.element.type));
    return view.element.type;
  }
  if (kind < Kind::Bool || kind > Kind::Complex) {
    return std::nullopt;
  }
  const bool agrees = (kind == Kind::Int && is_integer(own)) ||
                      (kind == Kind::Float && c10::isFloatingType(own)) ||
                      (kind == Kind::Complex && c10::isComplexType(own));
  return agrees ? inferred_type(kind) : own;
}

/// Whether a sequence whose array protocols failed can still be read item by item, as long doubles
/// and decimals can, and records if there is a dtype for their fields.
bool yields_numbers(py::handle object, const Traits& traits, bool takes_records) {
  if (!py::getattr(py::getattr(object, "dtype", py::none()), "names", py::none()).is_none()) {
    return takes_records;
  }
  // A table's items are its columns, so only a flat Arrow array may be read this way.
  const bool is_arrow =
      traits.type_offers(Offer::ArrowArray) || traits.type_offers(Offer::ArrowStream);
  int64_t levels = is_arrow ? 1 : kMaxDims;
  py::object leaf = first_leaf(object, traits, levels);
  while (leaf && levels > 0 && !leaf.is(object) && classify(leaf).kind == Kind::NdArray) {
    const py::object array = std::move(leaf);
    leaf = first_leaf(array, classify(array), levels);
    leaf = leaf.is(array) ? py::object() : leaf;
  }
  if (!leaf || PySequence_Check(leaf.ptr()) != 0 || PyNumber_Check(leaf.ptr()) == 0) {
    return false;
  }
  return classify(leaf).kind != Kind::NumPyScalar || is_long_double(leaf);
}

}  // namespace

Interpretation interpret(py::handle object, const Traits& traits, Rules rules, bool dtype_given) {
  const bool like_torch = rules == Rules::Items;
  Refusal refusal;
  Interpretation result{read_array(object, traits, refusal)};
  if (result.view) {
    if (like_torch && !torch_takes_whole(traits, *result.view)) {
      result.item_type = infer_item_type(object, traits, result);
    }
  } else if (!result.items) {
    if (refusal.any() &&
        !(traits.is_sequence && yields_numbers(object, traits, like_torch && dtype_given))) {
      refusal.raise();
    }
    result.items = traits.is_sequence ? hold(object) : py::object();
  }
  return result;
}

void request_as_items(Request& request, const Interpretation& source) {
  request.dtype = request.dtype.value_or(source.type());
  request.copy = CopyMode::Always;
  request.why_always = kSequenceReason;
  request.strides = row_major_strides(source.view->shape, 1);
  request.rules = Rules::Items;
}

}  // namespace tde
