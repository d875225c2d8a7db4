#include "assemble/nested/dtype_inference.h"

#include "copy/normalisation.h"
#include "core/model/element_types.h"

namespace tde {

ScalarType DtypeInference::counted(ScalarType type) const {
  if (wants_floats_ && c10::isIntegralType(type, /*includeBool=*/true)) {
    type = inferred_type(Kind::Float);
  }
  return c10::isFloatingType(type) ? float_type_.value_or(type) : type;
}

void DtypeInference::keep_digits() {
  keeps_digits_ = true;
  if ((harmless_ & kind_bit(Kind::Float)) != 0) {
    note(Kind::Float);
  }
}

bool DtypeInference::widen(ScalarType type) {
  type = counted(type);
  is_mixed_ |= has_met_;
  // A half type has too few digits, and too little range, to be given later integers.
  const bool follows = earlier_ && !(c10::isReducedFloatingType(*earlier_) && is_integer(type));
  const ScalarType wider = promote(std::exchange(has_met_, true) ? type_
                                   : follows                     ? *earlier_
                                                                 : type,
                                   type);
  fits_float_ &= copy::fits_in_float(type) && copy::fits_in_float(wider);
  if (wider != type_ && !open_) {
    fail(PyExc_RuntimeError, "the data changed while it was being converted");
  }
  return std::exchange(type_, wider) != wider;
}

ScalarType DtypeInference::exact_type() const {
  if (harmless_ == kind_bit(Kind::Bool) &&
      (!is_mixed_ || fits_float_)) {  // It has met only arrays.
    return is_mixed_ ? ScalarType::Float : type_;
  }
  return c10::isComplexType(type_) ? ScalarType::ComplexDouble : ScalarType::Double;
}

bool DtypeInference::note_empty(Rules rules) {
  if (!is_exact(rules)) {
    return note(Kind::Float);
  }
  const ScalarType type =
      earlier_.value_or(fallback_.value_or(counted(inferred_type(Kind::Float))));
  return !given_ && !has_met_ && std::exchange(type_, type) != type;
}

}  // namespace tde
