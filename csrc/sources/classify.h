// What a type of object is and which protocols it offers, worked out once per type.
#pragma once

#include "core/model/array_view.h"

namespace tde {

enum class Kind : uint8_t {
  ListOrTuple,  ///< The exact types; a subclass may iterate differently.
  Range,
  Bool,
  Int,
  Float,
  Complex,
  NumPyScalar,
  NdArray,
  Tensor,
  String,
  Bytes,
  Symbolic,  ///< SymInt, SymFloat and SymBool.
  Storage,
  Other,
};

struct Library;

/// The protocols that an object offers through an attribute.
enum class Offer : uint8_t {
  DLPack,
  CudaArrayInterface,
  ArrayInterface,
  ArrowArray,
  ArrowStream,
  ArrayMethod,
};

constexpr unsigned offer_bit(Offer offer) {
  return 1U << static_cast<unsigned>(offer);
}

/// The attribute through which `offer` is made, as an interned string.
PyObject* attribute_of(Offer offer);

struct Traits {
  Kind kind = Kind::Other;
  uint8_t offers = 0;    ///< One bit for each Offer that the type itself makes.
  bool dynamic = false;  ///< An instance may have attributes that its type lacks.
  /// A sequence with __getattr__, whose answers may describe an array that it wraps and not its own
  /// items. It is never `dynamic`.
  bool forwards = false;
  bool is_sequence = false;
  /// Its library is in the table, and it leaves that library's items and numbers as they are. So
  /// its array is known to hold the same values as its items.
  bool agrees = false;
  bool is_library_class = false;  ///< It is the very class that its library's row applies to.
  bool is_table =
      false;  ///< It has named columns, and iterating over it gives those or their names.
  ScalarType scalar_type = ScalarType::Undefined;  ///< Of a NumPy scalar, if torch has the type.
  const Library* library = nullptr;  ///< Its row in the table of sources/libraries.h. Never null.
  const DLPackExchangeAPI* exchange_api = nullptr;

  [[nodiscard]] bool type_offers(Offer offer) const { return (offers & offer_bit(offer)) != 0; }
};

/// The first time that it meets a class it may run Python code, which is_classified() rules out.
Traits classify(py::handle object);
bool is_classified(py::handle object);

/// For the outermost object, which torch asks for DLPack and the CUDA interface however it answers.
Traits classify_outermost(py::handle object);

/// Whether the object or its type has the attribute of `offer`. A property is not yet evaluated.
inline bool offers(py::handle object, const Traits& traits, Offer offer) {
  return traits.type_offers(offer) ||
         (traits.dynamic && optional_attribute(object, attribute_of(offer)));
}

/// The dtype that torch infers for a Python bool, int, float or complex.
ScalarType inferred_type(Kind kind);

}  // namespace tde
