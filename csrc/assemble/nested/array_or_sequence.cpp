#include "assemble/nested/array_or_sequence.h"

#include "assemble/nested/spot_check.h"
#include "sources/libraries.h"
#include "sources/protocols/buffer.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/protocols.h"
#include "sources/tables/columnar.h"

namespace tde {
namespace {

/// Whether the object was read by a protocol that is believed, whatever its items are.
bool is_believed(const Traits& traits, const Inquiry& inquiry, const ArrayView& view) {
  if (traits.kind == Kind::NdArray) {
    return is_taken_whole(traits, inquiry.rules, inquiry.is_item);
  }
  return view.protocol == Protocol::DLPack || view.protocol == Protocol::CudaArrayInterface;
}

/// The widest kind of Python number that an array of `type` holds.
Kind kind_of_values(ScalarType type) {
  return c10::isComplexType(type)    ? Kind::Complex
         : c10::isFloatingType(type) ? Kind::Float
         : is_integer(type)          ? Kind::Int
                                     : Kind::Bool;
}

/// Whether an item shows that the array's values were converted, and so may have been changed.
bool has_another_type(py::handle item, ScalarType type) {
  const Traits traits = classify(item);
  ArrayView row;
  switch (traits.kind) {
    case Kind::NdArray:
      return view_ndarray(item, row) && row.element.type != type;
    case Kind::NumPyScalar:
      return traits.scalar_type != type;
    case Kind::Tensor:
      return true;  // It may also have a history to warn of.
    default:
      return traits.kind >= Kind::Bool && traits.kind <= Kind::Complex &&
             traits.kind != kind_of_values(type);
  }
}

/// torch infers a dtype from the items that a sequence yields, so one item is fetched to see what
/// they are. There is no item_type if torch could not read them.
void infer_item_type(py::handle object, const Traits& traits, bool dtype_given,
                     Interpretation& source) {
  ArrayView& view = *source.view;
  if (source.yields == Yields::OwnScalars && !view.empty()) {
    source.item_type = view.element.type;
    return;
  }
  int64_t levels = view.ndim();
  const py::object leaf = first_leaf(object, traits, levels);
  if (!leaf) {
    return;
  }
  const Kind kind = classify(leaf).kind;
  const int64_t depth = view.ndim() - levels;
  // Given a dtype, torch takes each character of a buffer of bytes for a row of its own.
  if ((kind == Kind::Bytes && dtype_given) ||
      (!traits.agrees && has_another_type(leaf, view.element.type))) {
    source = {{std::nullopt, hold(object)}};
  } else if (kind == Kind::NdArray || kind == Kind::NumPyScalar) {
    source.item_type = view.element.type;
  } else if (levels > 0 &&
             view.shape[depth] == 0) {  // torch sees nothing inside an empty sequence.
    view.shape.resize(depth + 1);
    view.element = {inferred_type(Kind::Float)};
    view.strides = row_major_strides(view.shape, size_of(view.element.type));
    source.item_type = view.element.type;
  } else if (kind >= Kind::Bool && kind <= Kind::Complex) {
    source.item_type = inferred_type(std::max(kind, kind_of_values(view.element.type)));
  }
}

void interpret_view(py::handle object, const Traits& traits, const Inquiry& inquiry,
                    Interpretation& source) {
  const ArrayView& view = *source.view;
  if (source.yields == Yields::NoRows || is_believed(traits, inquiry, view)) {
    return;
  }
  if (view.ndim() == 0) {
    if (py::object number =
            inquiry.is_item && !traits.agrees ? number_if_different(object, view) : py::object()) {
      source = {{std::nullopt, std::move(number)}};
    }
    return;
  }
  if (!traits.is_sequence) {
    return;
  }
  if (!traits.agrees && !(inquiry.rules == Rules::Cast && is_raw_bytes(object, view)) &&
      items_contradict(object, view)) {
    source = {{std::nullopt, hold(object)}};
  } else if (inquiry.rules == Rules::Items && traits.kind != Kind::NdArray &&
             !traits.type_offers(Offer::DLPack)) {
    infer_item_type(object, traits, inquiry.dtype_given, source);
  }
}

/// The object's own items, as something that a walk can index by position.
py::object own_items(py::handle object, const Traits& traits) {
  if (traits.library->by_position == nullptr) {
    return hold(object);
  }
  const py::object indexer = py::getattr(object, traits.library->by_position, object);
  py::list items;
  for (size_t i = 0, length = py::len(object); i < length; ++i) {
    items.append(indexer[py::int_(i)]);
  }
  return items;
}

/// Whether what a sequence's __array__ gave, a masked array or a list of objects, can be walked in
/// place of its own items.
bool can_stand_in(py::handle object, const Traits& traits, const Inquiry& inquiry,
                  py::handle items) {
  if (classify(items).library->has_mask) {
    return items_share_mask(object, items);
  }
  if (!PyList_Check(items.ptr()) || PyList_GET_SIZE(items.ptr()) == 0) {
    return true;
  }
  // Objects that were made up for the array need not be of the items' types, or even of their
  // shape.
  const py::object first = hold(PyList_GET_ITEM(items.ptr(), 0));
  if (traits.agrees && (inquiry.rules != Rules::Items || !PyTuple_Check(first.ptr()))) {
    return true;
  }
  const py::object own = item_at(object, traits, 0);
  return !own || (own.is(first) && py::len(object) == py::len(items));
}

/// Whether a sequence whose array protocols failed can still be read item by item, as long doubles
/// and decimals can, and NumPy's records if there is a dtype for their fields.
bool yields_numbers(py::handle object, const Traits& traits, const Inquiry& inquiry) {
  if (!traits.is_sequence || traits.is_table) {
    return false;
  }
  const bool like_torch = inquiry.rules == Rules::Items;
  int64_t levels = kMaxDims;
  py::object leaf = first_leaf(object, traits, levels);
  if (leaf.is(object)) {  // It is empty, so torch never learns what it would have held.
    const bool has_fields =
        !py::getattr(py::getattr(object, "dtype", py::none()), "names", py::none()).is_none();
    return like_torch && (traits.kind != Kind::NdArray || (has_fields && inquiry.dtype_given));
  }
  while (leaf && levels > 0 && classify(leaf).kind == Kind::NdArray) {
    const py::object array = std::move(leaf);
    leaf = first_leaf(array, classify(array), levels);
    leaf = leaf.is(array) ? py::object() : leaf;
  }
  if (!leaf) {
    return false;
  }
  const Traits found = classify(leaf);
  if (found.kind == Kind::NumPyScalar) {
    const bool is_record = found.is_sequence && !leaf.attr("dtype").attr("names").is_none();
    return is_record ? like_torch && inquiry.dtype_given
                     : found.scalar_type != ScalarType::Undefined || is_long_double(leaf);
  }
  return !found.is_sequence && PyNumber_Check(leaf.ptr()) != 0;
}

/// A row by itself may be raw bytes, but in an array or a column of objects they are text.
void require_no_bytes(py::handle list, int64_t depth) {
  for (Py_ssize_t i = 0; i < PyList_GET_SIZE(list.ptr()); ++i) {
    PyObject* item = PyList_GET_ITEM(list.ptr(), i);
    if (PyBytes_Check(item)) {
      fail(
          PyExc_TypeError,
          "expected numbers, but found bytes in an array of objects; encode them as numbers first, "
          "as categories= does, or pass a list of them to read each as a row of uint8");
    }
    // The lists inside are the array's further axes, or rows of one kind, so the first shows which.
    if (PyList_CheckExact(item) && PyList_GET_SIZE(item) > 0 && depth < kMaxDims &&
        !PyNumber_Check(PyList_GET_ITEM(item, 0)) && (depth == 0 || i == 0)) {
      require_no_bytes(item, depth + 1);
    }
  }
}

/// As read_array(), but a protocol that is broken counts as declined where there may be items
/// instead.
Reading read_or_decline(py::handle object, const Traits& traits, Attempt& attempt) {
  try {
    return read_array(object, traits, attempt);
  } catch (py::error_already_set& error) {
    if (!traits.is_sequence || traits.agrees || traits.is_table ||
        traits.type_offers(Offer::DLPack)) {
      throw;
    }
    attempt = {};
    error.restore();
    return {attempt.declined()};
  }
}

}  // namespace

Interpretation interpret(py::handle object, const Traits& traits, const Inquiry& inquiry) {
  Attempt attempt;
  attempt.copy = inquiry.copy;
  attempt.device = inquiry.device;
  attempt.rules = inquiry.rules;
  attempt.keeps_lists = inquiry.keeps_lists;
  attempt.request = inquiry.request;
  if (inquiry.rules == Rules::Batch && (traits.kind == Kind::NumPyScalar || is_null(object))) {
    return {is_null(object) ? Reading{.items = object.is_none() ? py::object() : py::none()}
                            : read_as_scalar(object)};
  }
  Interpretation source{read_or_decline(object, traits, attempt)};
  if (source.column) {
    return source;
  }
  if (inquiry.rules == Rules::Batch && source.items && !source.items.is(object) &&
      PyList_CheckExact(source.items.ptr())) {
    require_no_bytes(source.items, 0);
  }
  if (source.view) {
    interpret_view(object, traits, inquiry, source);
  } else if (source.items) {
    if (traits.is_sequence && traits.kind != Kind::NdArray && source.yields != Yields::NoRows &&
        !source.items.is(object) && !can_stand_in(object, traits, inquiry, source.items)) {
      source.items = own_items(object, traits);
    }
  } else if (attempt.any() && !yields_numbers(object, traits, inquiry)) {
    attempt.raise();
  } else if (traits.is_sequence) {
    source.items = own_items(object, traits);
    if (inquiry.rules == Rules::Batch && attempt.is_final() &&
        traits.library->take_apart != nullptr) {
      require_no_bytes(py::list(source.items), 0);
    }
  } else if (inquiry.rules == Rules::Batch &&
             !(inquiry.dtype_given && PyNumber_Check(object.ptr()) != 0)) {
    source = {read_as_scalar(object)};
  }
  return source;
}

void request_as_items(Request& request, const Interpretation& source) {
  request.dtype = request.dtype.value_or(source.type());
  request.copy = CopyMode::Always;
  request.why_always = kSequenceReason;
  request.strides = row_major_strides(source.view->shape, 1);
  request.rules = Rules::Items;
}

}  // namespace tde
