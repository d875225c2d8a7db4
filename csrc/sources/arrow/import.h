// The Arrow PyCapsule interface: arrays, chunked arrays, record batches and tables.
#pragma once

#include "sources/arrow/gather.h"
#include "sources/arrow/schema.h"
#include "sources/classify.h"
#include "sources/reading.h"

namespace tde {

/// Says whether the caller can use a column of this type.
using TypeFilter = c10::function_ref<bool(const Column& type)>;

/// The structs that a producer has exported, which keep its buffers alive.
struct HeldChunks {
  py::object producer;
  std::optional<arrow::Owned<arrow::Schema>> schema{};  ///< Kept only for a struct to be split.
  /// A struct to be split has all of its chunks here, even those with no rows.
  std::vector<arrow::Owned<arrow::Array>> chunks{};
  /// Held in place of the chunks that were released.
  std::optional<arrow::Owned<arrow::Stream>> stream{};
  std::vector<c10::DataPtr> converted{};  ///< What the Column points to in place of decimals.
  arrow::Arena gathered{};  ///< What it points to in place of a large source's values.
};

struct ArrowImport {
  Column column;
  std::unique_ptr<HeldChunks> held;

  [[nodiscard]] bool is_split() const { return held->schema.has_value(); }
  OwnedColumn owned() && { return {std::move(column), Owner(std::move(held))}; }
};

/// `offer` is Offer::ArrowArray or Offer::ArrowStream. A stream is read to its end, unless its type
/// is not wanted, in which case it is left unread. Decimals become doubles. If the type `is_split`,
/// the fields of the struct at its leaf are left Opaque, each to be read by itself.
std::optional<ArrowImport> import_arrow(py::handle object, const Traits& traits, Offer offer,
                                        TypeFilter is_split, Refusal& refusal,
                                        TypeFilter is_wanted);

struct ChunkAddresses {
  std::vector<int64_t> starts{0};      ///< The first row of each chunk, and then the length.
  std::vector<uintptr_t> addresses{};  ///< Of some of each chunk's values, or 0 if it has none.
};

/// For a column of any type, of which it reads no value. It has no chunks if the export fails.
ChunkAddresses addresses_of_chunks(py::handle object, const Traits& traits);

}  // namespace tde
