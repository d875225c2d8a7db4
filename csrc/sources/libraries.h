// What we know of particular libraries beyond what their protocols say. It is all in one table, in
// libraries.cpp, with a row for each. The rest of the code asks for the fields of a row, and not
// which library it is.
//
// A row also says, by being there, that the library's arrays hold the same values as their items.
#pragma once

#include <string_view>

#include <cmath>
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
  /// Its DLPack export succeeds with wrong values, so that even from_dlpack must not use it.
  bool has_wrong_dlpack = false;
  /// Its __dlpack__ takes stream=-1 for a stream's handle, and orders nothing only for None.
  bool misreads_no_stream = false;
  /// The stream of an object of just this class exports buffers that it holds until it is released,
  /// so that the struct of each chunk need not be kept.
  bool stream_holds_buffers = false;
  /// Its older versions need other rules, and _adapters/versions.py says which those are.
  bool has_old_versions = false;
  /// An object of an older version whose Arrow stream is that of versions.as_table().
  bool exports_by_table = false;
  /// Reads its objects, in place of try_protocols().
  Reading (*read)(py::handle, const Traits&, Attempt&) = nullptr;

  /// The adapter that takes its tables and columns apart for as_tensors().
  Imported* take_apart = nullptr;
  /// What iterating over one of its objects gives, unless `read` says otherwise.
  Yields yields = Yields::Unknown;
  /// The attribute that indexes by position, where the object's own indexing goes by label.
  const char* by_position = nullptr;
  /// Its arrays are ndarrays with a mask, for which numpy.ma's functions work.
  bool has_mask = false;
  /// Outside Arrow's storage, it marks a missing number with NaN.
  bool nan_is_missing = false;
  /// Its arrays are SciPy's sparse matrices.
  bool is_sparse = false;
  /// Its objects are markers for a missing value.
  bool is_null = false;
  /// Its objects are containers that only _adapters/containers.py can take apart and make anew.
  bool is_container = false;
  /// Its objects are our own Dataset, or batches of one.
  bool is_dataset = false;
  /// The function that makes a Dataset of one of its objects for a batch call, or gives None.
  Imported* to_dataset = nullptr;

  [[nodiscard]] bool skips(Offer offer) const { return (skipped & offer_bit(offer)) != 0; }
};

/// The row for `type`, and the nearest of its classes that the row applies to. For an unknown
/// library they are a row of defaults and null. It may run Python code; classify() remembers it.
std::pair<const Library*, py::object> library_of_class(PyTypeObject* type);

/// Whether the batch calls take an object for a null.
inline bool is_null(py::handle object) {
  return object.is_none() || classify(object).library->is_null;
}

inline bool is_nan(py::handle object) {
  return PyFloat_Check(object.ptr()) && std::isnan(PyFloat_AS_DOUBLE(object.ptr()));
}

/// Where the other values are not numbers, NaN is a null too.
inline bool is_null_among_text(py::handle object) {
  return is_nan(object) || is_null(object);
}

/// The library whose shared object holds `function`.
const Library& library_of_function(void* function);

}  // namespace tde
