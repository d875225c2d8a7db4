#include "sources/arrow.h"

#include <span>

#include "sources/arrow_chunk.h"
#include "sources/decimals.h"
#include "sources/libraries.h"

namespace tde {
namespace {

using arrow::Array;
using arrow::malformed;
using arrow::Owned;
using arrow::Schema;
using arrow::Stream;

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

/// The structs of a chunk take most of a kilobyte for each column, so they are released at once if
/// the stream `holds_buffers`. The first is always kept, as a tensor may share it.
void read_chunks(Owned<Stream> stream, bool holds_buffers, Column& column, HeldChunks& held) {
  int64_t rows = 0;
  while (held.chunks.emplace_back(pull(*stream, stream->get_next))->release != nullptr) {
    arrow::append_chunk(column, *held.chunks.back());
    rows += held.chunks.back()->length;
    if (rows > kMaxBytes) {
      malformed("length ", rows, " is out of range");
    }
    if (holds_buffers && column.chunks.size() > 1) {
      held.chunks.pop_back();
    }
  }
  held.chunks.pop_back();  // It marks the end of the stream.
  if (holds_buffers && column.chunks.size() > 1) {
    held.stream.emplace(std::move(stream));
  }
}

void leave_fields_unread(Column& table) {
  for (Column& field : table.children) {
    field.form = Column::Form::Opaque;
    field.children.clear();
  }
}

}  // namespace

std::optional<ArrowImport> import_arrow(py::handle object, const Traits& traits, Offer offer,
                                        TypeFilter is_split, Refusal& refusal,
                                        TypeFilter is_wanted) {
  PyObject* result = PyObject_CallMethodNoArgs(object.ptr(), attribute_of(offer));
  if (result == nullptr) {
    return refusal.declined();
  }
  const py::object exported = steal_or_throw(result);
  auto held = std::make_unique<HeldChunks>(HeldChunks{hold(object)});
  Column column;
  const auto read_schema = [&](Owned<Schema> schema) {
    column = arrow::parse_schema(*schema);
    if (column.leaf().form == Column::Form::Struct && is_split(column)) {
      held->schema.emplace(std::move(schema));
      leave_fields_unread(column.leaf());
    }
    return is_wanted(column);
  };
  if (offer == Offer::ArrowArray) {
    if (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 2) {
      malformed("expected a pair of capsules from __arrow_c_array__, but found ",
                type_name(result));
    }
    Owned<Schema> schema = take<Schema>(PyTuple_GET_ITEM(result, 0), "arrow_schema");
    held->chunks.push_back(take<Array>(PyTuple_GET_ITEM(result, 1), "arrow_array"));
    if (!read_schema(std::move(schema))) {
      return std::nullopt;
    }
    arrow::append_chunk(column, *held->chunks.back());
  } else {
    Owned<Stream> stream = take<Stream>(exported, "arrow_array_stream");
    if (!read_schema(pull(*stream, stream->get_schema))) {
      return std::nullopt;
    }

    read_chunks(std::move(stream),
                traits.is_library_class && traits.library->stream_holds_buffers && !held->schema,
                column, *held);
  }
  for (Column& each :
       column.form == Column::Form::Struct ? std::span(column.children) : std::span(&column, 1)) {
    if (each.leaf().form == Column::Form::Decimals) {
      held->converted.push_back(convert_decimals(each.leaf()));
    }
  }
  return ArrowImport{std::move(column), std::move(held)};
}

}  // namespace tde
