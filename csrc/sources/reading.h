// What a protocol reader gives back, and how it says that its protocol did not serve.
#pragma once

#include "core/columns/value_request.h"

namespace tde {

/// What is known, without looking, of the items that iterating over an array gives.
enum class Yields : uint8_t {
  Unknown,
  OwnScalars,  ///< They are its values, as NumPy scalars of its own dtype.
  NoRows,      ///< They are no guide to its values: a DataFrame yields its column labels.
};

/// An array, or else Python objects to walk instead, or else a column, or else none of those.
struct Reading {
  std::optional<ArrayView> view{};
  py::object items{};
  Yields yields = Yields::Unknown;
  // The rest is set only under Rules::Batch.
  std::unique_ptr<OwnedColumn> column{};
  /// If the view has nulls, a bool for each of its values, which is true for a null. The
  /// view has 0 in their places.
  std::unique_ptr<ArrayView> nulls{};
  std::string time_unit{};  ///< As in Column.

  /// For a view of one block, whose first axis has one row.
  void drop_first_axis() {
    for (ArrayView* each : {&*view, nulls.get()}) {
      if (each != nullptr) {
        each->shape.erase(each->shape.begin());
        each->strides.erase(each->strides.begin());
      }
    }
  }
  [[nodiscard]] bool is_empty() const { return !view && !items && !column; }
};

/// Why the protocols tried so far gave nothing. A refusal is not thrown, as it is routine (every
/// Arrow list declines DLPack) and a C++ exception costs many times the whole conversion.
class Refusal {
 public:
  /// Takes the producer's pending error, so that its next protocol can be tried. An error that is
  /// not recoverable is thrown.
  std::nullopt_t declined();
  /// The elements are of a type that torch lacks, which no other protocol would change.
  std::nullopt_t unsupported(const std::string& type, const std::string& advice);

  [[nodiscard]] bool any() const { return first_ || is_final(); }
  [[nodiscard]] bool is_final() const { return !unsupported_.empty(); }

  /// Raises the producer's first error, or a TypeError that it caused. Needs any().
  [[noreturn]] void raise();

 private:
  std::optional<py::error_already_set> first_;
  std::string unsupported_;
};

/// One attempt to read an object through its protocols: what the caller asked, and what went wrong.
struct Attempt : Refusal {
  /// The caller's own `copy` argument, for the protocols that take one.
  std::optional<bool> copy;
  /// The device that the caller wants the result on, if it has said.
  std::optional<c10::Device> device;
  Rules rules = Rules::Cast;  ///< A reader asks only whether they are Rules::Batch.
  /// Whether a column of lists is to come back as Reading::column, unmeasured. It needs
  /// Rules::Batch.
  bool keeps_lists = false;
  ValueRequest request;  ///< Of a batch call.
};

/// Raises ValueError if times in `unit` are to join others whose unit is `seen`, and else notes it
/// there. Either is empty if there are no such times.
void require_one_unit(std::string& seen, const std::string& unit, Locator locate);

/// Raises the ValueError for missing values. `column` is empty unless the source is a table.
[[noreturn]] void raise_nulls(int64_t count, const std::string& column);

}  // namespace tde
