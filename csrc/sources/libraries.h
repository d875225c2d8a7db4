// What we know of particular libraries beyond what their protocols say. It is all in one table, in
// libraries.cpp, with a row for each. No other code asks which library an object comes from.
#pragma once

#include <string_view>

#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

struct Library {
  /// A row applies to the classes defined in this package, and to their subclasses.
  std::string_view package{};
  /// If given, the row applies only to classes whose names end so.
  std::string_view class_suffix{};
  /// A part of the path of its shared library. A DLPack capsule that comes bare, or from behind a
  /// wrapper, is recognised by where its deleter is.
  std::string_view binary{};

  /// Its arrays must not be written, whatever their protocols claim.
  bool immutable = false;
  /// The offer_bit() of each protocol that is passed over.
  unsigned skipped = 0;
  /// Reads its objects, in place of try_protocols().
  Reading (*read)(py::handle, const Traits&, Refusal&) = nullptr;
  /// What iterating over one of its objects gives, unless `read` says otherwise.
  Yields yields = Yields::Unknown;
  /// The attribute that indexes by position, where the object's own indexing goes by label.
  const char* by_position = nullptr;
  /// Its arrays are ndarrays with a mask, for which numpy.ma's functions work.
  bool has_mask = false;

  /// False for the row of defaults, which stands for every library that is not in the table.
  [[nodiscard]] bool is_known() const { return !package.empty(); }
  [[nodiscard]] bool skips(Offer offer) const { return (skipped & offer_bit(offer)) != 0; }
};

/// It may run Python code. classify() remembers the answer.
const Library& library_of_class(PyTypeObject* type);

/// The library whose shared object holds `function`.
const Library& library_of_function(void* function);

}  // namespace tde
