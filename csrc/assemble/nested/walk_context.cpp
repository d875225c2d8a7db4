#include "assemble/nested/walk_context.h"

#include "assemble/nested/tensor_snapshot.h"
#include "core/model/element_types.h"
#include "sources/dlpack.h"
#include "sources/tensor.h"

namespace tde {

bool DtypeInference::widen(ScalarType type) {
  if (wants_floats_ && c10::isIntegralType(type, /*includeBool=*/true)) {
    type = inferred_type(Kind::Float);
  }
  if (float_type_ && c10::isFloatingType(type)) {
    type = *float_type_;
  }
  is_mixed_ |= has_met_;
  const ScalarType wider = std::exchange(has_met_, true) ? promote(type_, type) : type;
  if (wider != type_ && !open_) {
    fail(PyExc_RuntimeError, "the data changed while it was being converted");
  }
  return std::exchange(type_, wider) != wider;
}

bool DtypeInference::note_empty(Rules rules) {
  if (rules != Rules::Exact) {
    return note(Kind::Float);
  }
  const ScalarType type = float_type_.value_or(inferred_type(Kind::Float));
  return !given_ && !has_met_ && std::exchange(type_, type) != type;
}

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
  return traits.agrees && !view.column && view.on_host() &&
         (traits.is_sequence || !traits.type_offers(Offer::ArrowStream)) &&
         from != Provenance::Uncertain && from != Provenance::Copied && from != Provenance::Private;
}

bool SourceCache::any_stored() const {
  return std::ranges::any_of(entries_, [](const auto& entry) { return !entry.second.source; });
}

}  // namespace tde
