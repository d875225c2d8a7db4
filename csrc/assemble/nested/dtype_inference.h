// Finds the dtype of a result from the arrays and numbers that a walk meets.
#pragma once

#include "assemble/nested/python_numbers.h"

namespace tde {

/// The dtype of the result: the one given, or else the promotion of all that have been met.
class DtypeInference {
 public:
  explicit DtypeInference(std::optional<ScalarType> given)
      : type_(given.value_or(ScalarType::Bool)),
        harmless_(given ? kAllKinds : kind_bit(Kind::Bool)),
        given_(given.has_value()),
        open_(!given) {}

  /// From now on, bools and integers count as the default float.
  void want_floats() { wants_floats_ = true; }

  /// From now on, every real floating type counts as `type`, if there is one.
  void use_for_floats(std::optional<ScalarType> type) { float_type_ = type; }

  /// Takes in the dtype of earlier batches, if there is one, as if their values were met here too.
  void follow(std::optional<ScalarType> earlier) { earlier_ = earlier; }

  /// If nothing has a say, the dtype is to be `type`, and not the default float.
  void fall_back_on(ScalarType type) { fallback_ = counted(type); }

  /// Python's floats, those met so far too, count as float64.
  void keep_digits();

  [[nodiscard]] ScalarType type() const { return type_; }
  [[nodiscard]] bool is_given() const { return given_; }
  [[nodiscard]] bool has_met() const { return has_met_; }
  /// Whether type() may still widen.
  [[nodiscard]] bool is_open() const { return open_; }
  /// The kinds of Python number that are known not to widen type().
  [[nodiscard]] KindSet harmless_kinds() const { return harmless_; }

  /// A dtype that holds everything met so far exactly, and that is normalised in the same width
  /// wherever one dtype can be.
  [[nodiscard]] ScalarType exact_type() const;

  /// Takes in an item's dtype, and returns whether that widened type().
  bool note(ScalarType type) { return !given_ && (type != type_ || !has_met_) && widen(type); }
  /// The same for a Python bool, int, float or complex.
  bool note(Kind kind) {
    harmless_ |= kind_bit(kind);
    return note(type_of(kind));
  }
  /// The dtype that a Python number of this kind counts as.
  [[nodiscard]] ScalarType type_of(Kind kind) const {
    return keeps_digits_ && kind == Kind::Float ? ScalarType::Double : inferred_type(kind);
  }
  /// Takes in an empty sequence, which torch counts as the default float. Under Rules::Exact it has
  /// that say only for as long as nothing else is met.
  bool note_empty(Rules rules);
  /// Says that every item has been seen, so that a wider one can only mean that the data changed.
  void settle() { open_ = false; }

 private:
  [[nodiscard]] ScalarType counted(ScalarType type) const;
  bool widen(ScalarType type);

  ScalarType type_;
  KindSet harmless_;
  bool given_;
  bool open_;
  bool has_met_ = false;
  bool is_mixed_ = false;
  bool fits_float_ = true;
  bool wants_floats_ = false;
  bool keeps_digits_ = false;
  std::optional<ScalarType> float_type_;
  std::optional<ScalarType> earlier_;
  std::optional<ScalarType> fallback_;
};

}  // namespace tde
