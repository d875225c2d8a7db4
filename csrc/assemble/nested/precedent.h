// What earlier batches have shown of one key of a Collator, so that the key keeps its type.
#pragma once

#include <optional>

#include "copy/element.h"
#include "runtime/interpreter.h"

namespace tde {

struct Precedent {
  std::optional<ScalarType> type;
  std::string time_unit{};
  Dims shape{};  ///< Of the whole batch, before any permuting. Empty until one has had values.
  bool holds_objects =
      false;  ///< Whether its values were text, or other objects that pass through.
  py::object
      container{};  ///< One like its samples, with None for each field, if they were containers.
  py::object vocabulary{};  ///< What has been prepared of its plain list of categories.

  /// Hands a precedent to the next batch call that this thread makes in its scope. That call comes
  /// by way of Python, as the caller's own function in `fields`.
  class Offer {
   public:
    explicit Offer(Precedent* precedent) { offered_ = precedent; }
    Offer(const Offer&) = delete;
    Offer& operator=(const Offer&) = delete;
    ~Offer() { offered_ = nullptr; }
  };
  /// Null if there is none.
  static Precedent* take_offered() { return std::exchange(offered_, nullptr); }

 private:
  static inline thread_local Precedent* offered_ = nullptr;
};

}  // namespace tde
