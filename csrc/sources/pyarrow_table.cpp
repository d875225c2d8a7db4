#include "sources/pyarrow_table.h"

#include <c10/core/CPUAllocator.h>

#include "core/placement.h"
#include "core/transfer.h"
#include "sources/protocols.h"

namespace tde {
namespace {

constexpr int64_t kFewestJoinedChunks = 64;
/// The most rows in an average chunk for which the columns are joined one by one.
constexpr int64_t kLongestGatheredChunk = 128;
/// The same for joining all at once, whose copy of a chunk must stay a matter of words.
constexpr int64_t kLongestCombinedChunk = 16;

/// Whether every column holds integers or floats in CPU memory, none of which is null.
bool has_only_numbers(py::handle table, const py::list& columns) {
  static Imported is_integer_type("pyarrow", "types.is_integer");
  static Imported is_floating_type("pyarrow", "types.is_floating");
  return py::bool_(py::getattr(table, "is_cpu", py::none())) &&
         std::all_of(columns.begin(), columns.end(), [](py::handle column) {
           const py::object type = column.attr("type");
           return (py::bool_(is_floating_type.get()(type)) ||
                   py::bool_(is_integer_type.get()(type))) &&
                  column.attr("null_count").cast<int64_t>() == 0;
         });
}

bool has_one_type(const py::list& columns) {
  const py::object type = columns[0].attr("type");
  return std::all_of(columns.begin(), columns.end(),
                     [&](py::handle column) { return type.equal(column.attr("type")); });
}

/// Columns of one type, laid out as a copy of the table would be, so that this can be the result.
/// Only one joined column exists at a time.
Reading gather_columns(py::handle table, int64_t rows, int64_t count, Attempt& attempt) {
  ArrayView whole;
  for (int64_t at = 0; at < count; ++at) {
    // A column's own combine_chunks() would make a Python object of every chunk.
    const py::object alone = table.attr("select")(py::make_tuple(at));
    const py::object joined = alone.attr("combine_chunks")().attr("column")(0);
    const std::optional<ArrayView> column = read_array(joined, classify(joined), attempt).view;
    if (!column || column->shape != Dims{rows}) {
      return {};
    }
    if (at == 0) {
      const int64_t size = size_of(column->element.type);
      whole.protocol = Protocol::Arrow;
      whole.provenance = Provenance::Private;
      whole.element = {column->element.type};
      whole.shape = {rows, count};
      whole.data = column->data;  // The size is validated before it is allocated.
      validate(whole, whole.protocol);
      whole.strides = {size, size * rows};
      auto memory =
          std::make_unique<c10::DataPtr>(c10::GetCPUAllocator()->allocate(size * rows * count));
      whole.data = static_cast<std::byte*>(memory->get());
      advise_huge_pages(whole.data, size * rows * count);
      whole.owner = Owner(std::move(memory));
    }
    transfer(*column, {whole.data + at * whole.strides[1], IntArrayRef(whole.strides).slice(0, 1),
                       whole.element.type});
    check_signals();
  }
  return {std::move(whole)};
}

}  // namespace

Reading read_pyarrow_table(py::handle table, const Traits& traits, Attempt& attempt) {
  const auto rows = traits.is_library_class ? static_cast<int64_t>(py::len(table)) : 0;
  const bool may_join = rows >= kFewestJoinedChunks && attempt.copy != false &&
                        table.attr("num_columns").cast<int64_t>() > 1;
  const int64_t chunks = may_join ? table.attr("column")(0).attr("num_chunks").cast<int64_t>() : 0;
  if (chunks >= kFewestJoinedChunks && rows / chunks <= kLongestGatheredChunk) {
    const py::list columns = table.attr("columns");
    if (has_only_numbers(table, columns)) {
      if (has_one_type(columns)) {
        return gather_columns(table, rows, static_cast<int64_t>(columns.size()), attempt);
      }
      if (rows / chunks <= kLongestCombinedChunk) {
        return try_protocols(table.attr("combine_chunks")(), traits, attempt);
      }
    }
  }
  return try_protocols(table, traits, attempt);
}

}  // namespace tde
