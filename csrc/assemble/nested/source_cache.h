// Remembers the objects that a conversion has read through a protocol, because reading may be slow,
// or possible only once.
#pragma once

#include <unordered_map>

#include "assemble/nested/array_or_sequence.h"
#include "core/model/value_range.h"

namespace tde {

/// A result that holds the values of some sources, and so can stand in for them.
struct StandIn {
  c10::Storage storage;
  Dims strides;  ///< In bytes, along the axes of the data.
  ScalarType type;
};

class SourceCache {
 public:
  struct Entry {
    py::object object;  ///< Held, so that its address is not reused.
    /// Null once its values are in the `result`, at `stored`, inside `depth` of its axes.
    std::unique_ptr<Interpretation> source;
    std::shared_ptr<const StandIn> result{};
    std::byte* stored = nullptr;
    size_t depth = 0;
  };

  SourceCache(Rules rules, bool dtype_given, Locator locate)
      : inquiry_{rules, dtype_given, /*is_item=*/true}, locate_(locate) {}

  /// Under Rules::Batch, what it reads must agree in its unit of time and in the order of its
  /// labels. `time_unit` is where a Collator keeps that unit, or null.
  void serve_batch(const ValueRequest& request, std::string* time_unit) {
    inquiry_.request = request;
    kept_time_unit_ = time_unit;
  }

  /// Reads the object as an item of a sequence, unless it has been read.
  Entry& recall(py::handle object, const Traits& traits);
  /// Supplies what the caller has already read.
  void remember(py::handle object, Interpretation source);
  [[nodiscard]] bool has_read_any() const { return has_read_any_; }
  void forget(py::handle object) { entries_.erase(object.ptr()); }

  /// Leaves bare capsules usable. Their values cannot then be read.
  void spare_capsules() { spares_capsules_ = true; }

 private:
  void require_one_order(py::handle object, const Traits& traits);

  Inquiry inquiry_;
  Locator locate_;
  std::string time_unit_;
  std::string* kept_time_unit_ = nullptr;
  py::object label_orders_;  ///< A dict, once a sample has had labels.
  bool spares_capsules_ = false;
  bool has_read_any_ = false;
  std::unordered_map<PyObject*, Entry> entries_;
};

/// Whether asking for the view a second time would cost less than remembering it: it shows the
/// object's own memory, which nothing can take from under it, and did not come from a stream that
/// can be read only once.
bool is_free_to_read_again(const Traits& traits, const ArrayView& view);

}  // namespace tde
