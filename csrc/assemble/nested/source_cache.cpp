#include "assemble/nested/source_cache.h"

#include "assemble/nested/tensor_snapshot.h"
#include "runtime/upcalls.h"
#include "sources/libraries.h"
#include "sources/protocols/dlpack.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// Whether a pandas column has no labels of its own, which spares a call into Python.
bool is_numbered(py::handle column) {
  static PyObject* const index_attribute = intern("index");
  const py::object index = optional_attribute(column, index_attribute);
  return !index || std::string_view(Py_TYPE(index.ptr())->tp_name) == "RangeIndex";
}

}  // namespace

[[gnu::noinline]] SourceCache::Entry& SourceCache::recall(py::handle object, const Traits& traits) {
  if (const auto found = entries_.find(object.ptr()); found != entries_.end()) {
    return found->second;
  }
  if (traits.kind == Kind::Tensor) {
    remember(object, {{view_tensor(snapshot(object))}});
  } else if (spares_capsules_ && PyCapsule_CheckExact(object.ptr())) {
    remember(object, {{peek_capsule(object)}});
  } else {
    Interpretation source = interpret(object, traits, inquiry_);
    if (inquiry_.rules == Rules::Batch) {
      require_one_order(object, traits);
    }
    remember(object, std::move(source));
  }
  return entries_.at(object.ptr());
}

void SourceCache::require_one_order(py::handle object, const Traits& traits) {
  if (traits.is_table || (traits.library->by_position != nullptr && !is_numbered(object)) ||
      (traits.kind == Kind::NdArray && holds_records(object))) {
    label_orders_ = label_orders_ ? label_orders_ : py::dict();
    if (const py::object clash = upcall::clash_of_labels(label_orders_, object); !clash.is_none()) {
      fail(PyExc_ValueError, "expected the samples in ", locate_({}),
           " to have their labels in one order, but found ", std::string(py::str(clash)),
           "; reorder them first");
    }
  }
}

void SourceCache::remember(py::handle object, Interpretation source) {
  require_one_unit(kept_time_unit_ != nullptr ? *kept_time_unit_ : time_unit_, source.time_unit,
                   locate_);
  has_read_any_ = true;
  entries_[object.ptr()] = {hold(object), std::make_unique<Interpretation>(std::move(source))};
}

bool is_free_to_read_again(const Traits& traits, const ArrayView& view) {
  const Provenance from = view.provenance;
  // A subclass may hand out any memory, such as one buffer that it refills for each instance.
  const bool is_steady = traits.is_library_class || view.frozen || from == Provenance::Lent;
  return traits.agrees && is_steady && !view.column && view.on_host() &&
         (traits.is_sequence || !traits.type_offers(Offer::ArrowStream)) &&
         from != Provenance::Uncertain && from != Provenance::Copied && from != Provenance::Private;
}

}  // namespace tde
