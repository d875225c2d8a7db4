#include "sources/arrow.h"

#include "core/element_types.h"
#include "sources/arrow_column.h"

namespace tde {
namespace {

using arrow::Array;
using arrow::Column;
using arrow::malformed;
using arrow::Owned;
using arrow::Schema;
using arrow::Stream;

struct HeldChunks {
  py::object producer;
  std::vector<Owned<Array>> chunks;
};

template <class Struct>
Owned<Struct> take(py::handle capsule, const char* name) {
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) {
    malformed("expected a capsule named '", name, "', but found ", std::string(py::repr(capsule)));
  }
  auto& given = *static_cast<Struct*>(PyCapsule_GetPointer(capsule.ptr(), name));
  if (given.release == nullptr) {
    malformed("the ", name, " has already been released");
  }
  return Owned<Struct>(given);
}

/// Calls one of a stream's callbacks, which may block or need the GIL on another thread.
template <class Struct>
Owned<Struct> pull(Stream& stream, int (*callback)(Stream*, Struct*)) {
  if (callback == nullptr) {
    malformed("a callback of the stream is NULL");
  }
  Owned<Struct> result;
  int status = 0;
  without_gil([&] {
    Struct out{};
    status = callback(&stream, &out);
    *result = status == 0 ? out : Struct{};
  });
  if (status != 0) {
    const char* detail =
        stream.get_last_error != nullptr ? stream.get_last_error(&stream) : nullptr;
    fail(status == ENOMEM ? PyExc_MemoryError : PyExc_ValueError,
         "the Arrow stream failed: ", detail != nullptr ? detail : std::strerror(status));
  }
  return result;
}

/// Collects the chunks of one column, or of a struct's columns as rows by columns.
class Collector {
 public:
  bool parse(const Schema& schema, Refusal& refusal) {
    is_table_ = arrow::format_of(schema) == "+s";
    if (is_table_) {
      arrow::require_children(schema, schema.n_children);
    }
    for (int64_t i = 0; i < (is_table_ ? schema.n_children : 1); ++i) {
      const Schema& field = is_table_ ? *schema.children[i] : schema;
      std::optional<Column> column = Column::parse(
          field, is_table_ ? c10::str("'", field.name == nullptr ? "" : field.name, "'") : "",
          refusal);
      if (column && is_table_ && column->is_nested()) {
        column = refusal.unsupported("the lists in column " + column->label() + " of a table",
                                     "convert that column by itself");
      }
      if (!column) {
        return false;
      }
      columns_.push_back(std::move(*column));
    }
    return true;
  }

  void add(const Array& chunk) {
    const int64_t count = std::clamp<int64_t>(chunk.length, 0, kMaxBytes);
    if (count != chunk.length || rows_ + count > kMaxBytes) {
      malformed("length ", chunk.length, " is out of range");
    }
    if (is_table_) {
      null_rows_ += arrow::count_nulls(chunk, 0, count);
      arrow::require_children(chunk, std::ssize(columns_));
    }
    for (int64_t i = 0; i < std::ssize(columns_); ++i) {
      std::optional<Block> block = is_table_
                                       ? columns_[i].read(*chunk.children[i], chunk.offset, count)
                                       : columns_[i].read(chunk, 0, count);
      if (block) {
        parts_.push_back({std::move(*block), rows_, is_table_ ? std::optional(i) : std::nullopt});
      }
    }
    rows_ += count;
  }

  std::optional<ArrayView> finish(Refusal& refusal) {
    if (null_rows_ > 0) {
      raise_nulls(null_rows_, "");
    }
    ScalarType type = columns_.empty() ? ScalarType::Double : columns_.front().type();
    for (const Column& column : columns_) {
      column.require_no_nulls();
      type = promote_columns(type, column.type());
    }
    if (std::ranges::any_of(columns_, &Column::is_encoded)) {
      // Its own __array__, tried next, can decode it now that it is known to hold no nulls.
      PyErr_SetString(PyExc_TypeError, "Arrow dictionary arrays must be decoded first");
      return refusal.declined();
    }
    ArrayView view;
    view.protocol = Protocol::Arrow;
    view.read_only = true;
    assemble(view, is_table_ ? Dims{rows_, std::ssize(columns_)} : columns_.front().shape(rows_),
             type, std::move(parts_));
    return view;
  }

 private:
  bool is_table_ = false;
  std::vector<Column> columns_;
  std::vector<Part> parts_;
  int64_t rows_ = 0;
  int64_t null_rows_ = 0;
};

}  // namespace

std::optional<ArrayView> read_arrow(py::handle object, Offer offer, Refusal& refusal) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), attribute_of(offer));
  if (result == nullptr) {
    return refusal.declined();
  }
  const py::object exported = checked(result);
  auto held = std::make_unique<HeldChunks>(HeldChunks{hold(object), {}});
  Collector collector;
  if (offer == Offer::ArrowArray) {
    if (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 2) {
      malformed("expected a pair of capsules from __arrow_c_array__, but found ",
                type_name(result));
    }
    Owned<Schema> schema = take<Schema>(PyTuple_GET_ITEM(result, 0), "arrow_schema");
    held->chunks.push_back(take<Array>(PyTuple_GET_ITEM(result, 1), "arrow_array"));
    if (!collector.parse(*schema, refusal)) {
      return std::nullopt;
    }
    collector.add(*held->chunks.back());
  } else {
    Owned<Stream> stream = take<Stream>(exported, "arrow_array_stream");
    if (!collector.parse(*pull(*stream, stream->get_schema), refusal)) {
      return std::nullopt;
    }
    while (held->chunks.emplace_back(pull(*stream, stream->get_next))->release != nullptr) {
      collector.add(*held->chunks.back());
    }
  }
  std::optional<ArrayView> view = collector.finish(refusal);
  if (view) {
    view->owner = Owner(std::move(held));
  }
  return view;
}

}  // namespace tde
