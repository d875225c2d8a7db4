// What has been learnt of some nested data so far. One WalkContext serves every step of a
// conversion: finding the outline, and each walk over the rows.
#pragma once

#include <unordered_map>

#include "assemble/nested/array_or_sequence.h"
#include "assemble/nested/fill_value.h"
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

  [[nodiscard]] ScalarType type() const { return type_; }
  [[nodiscard]] bool is_given() const { return given_; }
  [[nodiscard]] bool has_met() const { return has_met_; }
  /// Whether type() may still widen.
  [[nodiscard]] bool is_open() const { return open_; }
  /// The kinds of Python number that are known not to widen type().
  [[nodiscard]] KindSet harmless_kinds() const { return harmless_; }

  /// Whether everything met so far was an array of type(), which therefore holds it all exactly.
  [[nodiscard]] bool is_uniform() const { return !is_mixed_ && harmless_ == kind_bit(Kind::Bool); }

  /// Takes in an item's dtype, and returns whether that widened type().
  bool note(ScalarType type) { return !given_ && (type != type_ || !has_met_) && widen(type); }
  /// The same for a Python bool, int, float or complex.
  bool note(Kind kind) {
    harmless_ |= kind_bit(kind);
    return note(inferred_type(kind));
  }
  /// Takes in an empty sequence, which torch counts as the default float. Under Rules::Exact it has
  /// that say only for as long as nothing else is met.
  bool note_empty(Rules rules);
  /// Says that every item has been seen, so that a wider one can only mean that the data changed.
  void settle() { open_ = false; }

 private:
  bool widen(ScalarType type);

  ScalarType type_;
  KindSet harmless_;
  bool given_;
  bool open_;
  bool has_met_ = false;
  bool is_mixed_ = false;
  bool wants_floats_ = false;
  std::optional<ScalarType> float_type_;
};

/// The objects that were read through a protocol. Reading may be slow, or possible only once, so no
/// object is asked twice.
class SourceCache {
 public:
  struct Entry {
    py::object object;  ///< Held, so that its address is not reused.
    /// Null once the values are in a dense result, which then stands in for the source.
    std::unique_ptr<Interpretation> source;
    std::byte* stored = nullptr;  ///< Where in that result they start,
    size_t depth = 0;             ///< how many of its dimensions lie outside them,
    ScalarType stored_type = ScalarType::Undefined;  ///< and its dtype.
  };

  SourceCache(Rules rules, bool dtype_given) : inquiry_{rules, dtype_given, /*is_item=*/true} {}

  /// Reads the object as an item of a sequence, unless it has been read.
  Entry& recall(py::handle object, const Traits& traits);
  /// Supplies what the caller has already read.
  void remember(py::handle object, Interpretation source);
  void forget(py::handle object) { entries_.erase(object.ptr()); }

  /// Leaves bare capsules usable. Their values cannot then be read.
  void spare_capsules() { spares_capsules_ = true; }
  /// Whether any entry points into a result.
  [[nodiscard]] bool any_stored() const;

 private:
  Inquiry inquiry_;
  bool spares_capsules_ = false;
  std::unordered_map<PyObject*, Entry> entries_;
};

/// Whether asking for the view a second time would cost less than remembering it: it shows the
/// object's own memory, and did not come from a stream that can be read only once.
bool is_free_to_read_again(const Traits& traits, const ArrayView& view);

struct WalkContext {
  /// `locate` must outlive the context. With no `dtype`, it is inferred.
  WalkContext(Rules rules, std::optional<ScalarType> dtype, Locator locate)
      : rules(rules), locate(locate), dtype(dtype), sources(rules, dtype.has_value()) {}

  Rules rules;
  Locator locate;
  DtypeInference dtype;
  SourceCache sources;
  /// Whether a tensor of one element may stand where a number is expected.
  bool takes_tensor_as_number = rules == Rules::Items;
  /// Whether tensors that autograd follows are left to ATen, so that the result has their history.
  bool keeps_history = false;
  /// Whether the root of each walk is itself an item of a sequence, as a row of a ragged batch is.
  bool root_is_item = false;
  /// If set, None and masked entries are nulls. They take this value, or are errors if it has none.
  const FillValue* nulls = nullptr;
  /// Ends the message about an item of the wrong length, with what to do about it.
  const char* advice_if_ragged = "; pad() and pack() take rows of different lengths";
  /// If set, it is called with every host array that a walk visits.
  std::function<void(const ArrayView&)> on_array;
  /// Whether discover_shape() has ended at an array that is not on the host.
  bool starts_on_device = false;
  /// Whether Python code gave items or numbers, which it may compute from any memory.
  bool met_lazy_values = false;
};

/// Thrown for a SymInt or SymFloat, which only torch's own constructors can guard on.
struct SymbolicValue : std::exception {
  [[nodiscard]] const char* what() const noexcept override {
    return "a symbolic number has no dtype or value of its own";
  }
};

}  // namespace tde
