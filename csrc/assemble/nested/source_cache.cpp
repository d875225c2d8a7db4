#include "assemble/nested/source_cache.h"

#include "assemble/nested/tensor_snapshot.h"
#include "sources/dlpack.h"
#include "sources/tensor.h"

namespace tde {

SourceCache::Entry& SourceCache::recall(py::handle object, const Traits& traits) {
  if (const auto found = entries_.find(object.ptr()); found != entries_.end()) {
    return found->second;
  }
  if (traits.kind == Kind::Tensor) {
    remember(object, {{view_tensor(snapshot(object))}});
  } else if (spares_capsules_ && PyCapsule_CheckExact(object.ptr())) {
    remember(object, {{peek_capsule(object)}});
  } else {
    remember(object, interpret(object, traits, inquiry_));
  }
  return entries_.at(object.ptr());
}

void SourceCache::remember(py::handle object, Interpretation source) {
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
