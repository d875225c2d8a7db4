#include "sources/tables/pyarrow_table.h"

#include "core/convert/transfer.h"
#include "core/memory/placement.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/protocols.h"
#include "sources/tables/matrix.h"

namespace tde {
namespace {

constexpr int64_t kFewestJoinedChunks = 64;
/// The most rows in an average chunk for which the columns are joined one by one.
constexpr int64_t kLongestGatheredChunk = 128;
/// The same for joining all at once, whose copy of a chunk must stay a matter of words.
constexpr int64_t kLongestCombinedChunk = 16;

bool has_only_numbers(const py::list& columns) {
  static Imported is_integer_type("pyarrow", "types.is_integer");
  static Imported is_floating_type("pyarrow", "types.is_floating");
  return std::all_of(columns.begin(), columns.end(), [](py::handle column) {
    const py::object type = column.attr("type");
    return py::bool_(is_floating_type.get()(type)) || py::bool_(is_integer_type.get()(type));
  });
}

/// The column in one piece, or nothing if it has nulls. Of pyarrow's ways to join chunks,
/// to_numpy() is three times as fast as the next.
std::optional<ArrayView> join_chunks(py::handle column, int64_t rows) {
  if (column.attr("null_count").cast<int64_t>() != 0) {
    return std::nullopt;
  }
  const py::object array = column.attr("to_numpy")();
  check_signals();
  ArrayView view;
  if (classify(array).kind != Kind::NdArray || !view_ndarray(array, view) ||
      view.shape != Dims{rows}) {
    return std::nullopt;
  }
  return view;
}

bool has_one_type(const py::list& columns) {
  const py::object type = columns[0].attr("type");
  return std::all_of(columns.begin(), columns.end(),
                     [&](py::handle column) { return type.equal(column.attr("type")); });
}

/// Columns of one type, laid out as a copy of the table would be, so that this can be the result.
/// Only one joined column exists at a time.
std::optional<ArrayView> gather_columns(const py::list& columns, int64_t rows) {
  const auto count = static_cast<int64_t>(columns.size());
  ArrayView whole;
  for (int64_t at = 0; at < count; ++at) {
    const std::optional<ArrayView> column = join_chunks(py::object(columns[at]), rows);
    if (!column) {
      return std::nullopt;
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
      auto memory = std::make_unique<c10::DataPtr>(Placement::allocate_bytes(size * rows * count));
      whole.data = static_cast<std::byte*>(memory->get());

      whole.owner = Owner(std::move(memory));
    }
    transfer(*column, {whole.data + at * whole.strides[1], IntArrayRef(whole.strides).slice(0, 1),
                       whole.element.type});
  }
  return whole;
}

/// Columns of several types, each of which keeps its own until it is copied to the result.
std::optional<ArrayView> combine_columns(const py::list& columns, int64_t rows) {
  auto owners = std::make_unique<std::vector<Owner>>();
  Column table;
  table.form = Column::Form::Struct;
  table.chunks.push_back({.length = rows});
  for (const py::handle chunks : columns) {
    std::optional<ArrayView> joined = join_chunks(chunks, rows);
    if (!joined) {
      return std::nullopt;
    }
    table.children.push_back(
        Column::of_numbers(joined->data, joined->element, rows, joined->strides[0]));
    owners->push_back(std::move(joined->owner));
  }
  return to_matrix({std::move(table), Owner(std::move(owners))}, Protocol::Arrow);
}

/// Nothing if the table is better read as a stream, which is also what reports nulls.
std::optional<ArrayView> join_short_chunks(py::handle table) {
  const auto rows = static_cast<int64_t>(py::len(table));
  if (rows < kFewestJoinedChunks || table.attr("num_columns").cast<int64_t>() < 2) {
    return std::nullopt;
  }
  const auto chunks = table.attr("column")(0).attr("num_chunks").cast<int64_t>();
  const PyObject* numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
  if (chunks < kFewestJoinedChunks || rows / chunks > kLongestGatheredChunk || numpy == nullptr ||
      numpy == Py_None) {
    return std::nullopt;
  }
  const py::list columns = table.attr("columns");
  if (!has_only_numbers(columns)) {
    return std::nullopt;
  }
  if (has_one_type(columns)) {
    return gather_columns(columns, rows);
  }
  return rows / chunks <= kLongestCombinedChunk ? combine_columns(columns, rows) : std::nullopt;
}

}  // namespace

Reading read_pyarrow_table(py::handle table, const Traits& traits, Attempt& attempt) {
  if (traits.is_library_class && attempt.copy != false) {
    if (std::optional<ArrayView> view = join_short_chunks(table)) {
      return {std::move(view)};
    }
  }
  return try_protocols(table, traits, attempt);
}

}  // namespace tde
