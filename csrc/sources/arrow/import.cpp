#include "sources/arrow/import.h"

#include <span>

#include "runtime/upcalls.h"
#include "sources/arrow/chunk.h"
#include "sources/arrow/decimals.h"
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

/// Whether a stream's message reports a KeyboardInterrupt in the Python code behind it. No
/// exception can cross the interface, so pyarrow ends its message with the traceback, or with the
/// class alone.
bool reports_interrupt(std::string_view detail) {
  constexpr std::string_view kMarker = "Python exception: ";
  const size_t marker = detail.rfind(kMarker);
  if (marker == std::string_view::npos) {
    return false;
  }
  detail.remove_prefix(marker + kMarker.size());
  detail = detail.substr(0, detail.find_last_not_of('\n') + 1);
  detail.remove_prefix(detail.rfind('\n') + 1);
  return detail.substr(0, detail.find(':')) == "KeyboardInterrupt";
}

/// `status` is an errno, unless the producer has made up a negative one.
[[noreturn]] void raise_stream_error(int status, std::string_view detail) {
  constexpr std::array kFaultsOfData{EINVAL, EDOM, ERANGE, EOVERFLOW, EILSEQ, ENOSYS, ENOTSUP};
  const bool is_of_data = status < 0 || std::ranges::count(kFaultsOfData, status) > 0;
  fail(reports_interrupt(detail) ? PyExc_KeyboardInterrupt
       : status == ENOMEM        ? PyExc_MemoryError
       : is_of_data              ? PyExc_ValueError
                                 : PyExc_OSError,
       "the Arrow stream failed: ", detail);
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
    raise_stream_error(status, detail != nullptr ? detail : std::strerror(status));
  }
  return result;
}

/// Moves the one column out of a table's schema or chunk, and releases the rest. A chunk that marks
/// the end of its stream is passed on.
template <class Struct>
Owned<Struct> only_column(Owned<Struct> table) {
  if (table->release == nullptr) {
    return table;
  }
  arrow::require_children(*table, 1);
  if constexpr (std::is_same_v<Struct, Array>) {
    if (table->offset != 0 || table->length != table->children[0]->length) {
      malformed("expected a table's chunk to have just the rows of its column");
    }
  }
  return Owned<Struct>(*table->children[0]);
}

/// The structs of a chunk take most of a kilobyte for each column, so they are released at once if
/// the stream `holds_buffers`. The first is always kept, as a tensor may share it.
void read_chunks(Owned<Stream> stream, bool holds_buffers, bool is_in_table, Column& column,
                 HeldChunks& held) {
  const auto next = [&] {
    Owned<Array> chunk = pull(*stream, stream->get_next);
    return is_in_table ? only_column(std::move(chunk)) : std::move(chunk);
  };
  int64_t rows = 0;
  while (held.chunks.emplace_back(next())->release != nullptr) {
    arrow::append_chunk(column, *held.chunks.back(), held.gathered);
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

struct Exported {
  py::object capsules;
  bool is_in_table;  ///< Whether the object is a column that was put in a table to be exported.
};

std::optional<Exported> export_from(py::handle object, const Traits& traits, Offer offer,
                                    Refusal& refusal) {
  py::object exporter = hold(object);
  if (traits.library->exports_by_table && offer == Offer::ArrowStream) {
    exporter = upcall::as_table(object);
    if (exporter.is_none()) {
      return std::nullopt;
    }
  }
  // The first versions of polars have no default for the requested schema.
  PyObject* result = traits.library->exports_by_table
                         ? PyObject_CallMethodOneArg(exporter.ptr(), attribute_of(offer), Py_None)
                         : PyObject_CallMethodNoArgs(exporter.ptr(), attribute_of(offer));
  if (result == nullptr) {
    return refusal.declined();
  }
  if (offer == Offer::ArrowArray && (!PyTuple_Check(result) || PyTuple_GET_SIZE(result) != 2)) {
    malformed("expected a pair of capsules from __arrow_c_array__, but found ",
              type_name(steal_or_throw(result)));
  }
  return Exported{steal_or_throw(result), !exporter.is(object)};
}

/// The address of an innermost buffer of values, because an exporter may have copied the others.
uintptr_t address_of_values(const Array& chunk) {
  for (int64_t child = 0; child < chunk.n_children; ++child) {
    if (const uintptr_t inside = address_of_values(*chunk.children[child]); inside != 0) {
      return inside;
    }
  }
  return chunk.length > 0 && chunk.n_buffers > 1 ? reinterpret_cast<uintptr_t>(chunk.buffers[1])
                                                 : 0;
}

}  // namespace

ChunkAddresses addresses_of_chunks(py::handle object, const Traits& traits) {
  const Offer offer =
      offers(object, traits, Offer::ArrowStream) ? Offer::ArrowStream : Offer::ArrowArray;
  Refusal refusal;
  const std::optional<Exported> exported = export_from(object, traits, offer, refusal);
  ChunkAddresses found;
  const auto add = [&](Owned<Array> chunk) {
    if (chunk->release != nullptr) {
      found.addresses.push_back(address_of_values(*chunk));
      found.starts.push_back(found.starts.back() + chunk->length);
    }
    return chunk->release != nullptr;
  };
  if (exported && offer == Offer::ArrowArray) {
    add(take<Array>(PyTuple_GET_ITEM(exported->capsules.ptr(), 1), "arrow_array"));
  } else if (exported) {
    Owned<Stream> stream = take<Stream>(exported->capsules, "arrow_array_stream");
    while (add(pull(*stream, stream->get_next))) {
    }
  }
  return found;
}

std::optional<ArrowImport> import_arrow(py::handle object, const Traits& traits, Offer offer,
                                        TypeFilter is_split, Refusal& refusal,
                                        TypeFilter is_wanted) {
  const std::optional<Exported> exported = export_from(object, traits, offer, refusal);
  if (!exported) {
    return std::nullopt;
  }
  PyObject* const result = exported->capsules.ptr();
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
    Owned<Schema> schema = take<Schema>(PyTuple_GET_ITEM(result, 0), "arrow_schema");
    held->chunks.push_back(take<Array>(PyTuple_GET_ITEM(result, 1), "arrow_array"));
    if (!read_schema(std::move(schema))) {
      return std::nullopt;
    }
    arrow::append_chunk(column, *held->chunks.back(), held->gathered);
  } else {
    Owned<Stream> stream = take<Stream>(result, "arrow_array_stream");
    const bool is_in_table = exported->is_in_table;
    Owned<Schema> schema = pull(*stream, stream->get_schema);
    if (!read_schema(is_in_table ? only_column(std::move(schema)) : std::move(schema))) {
      return std::nullopt;
    }
    read_chunks(std::move(stream),
                traits.is_library_class && traits.library->stream_holds_buffers && !held->schema,
                is_in_table, column, *held);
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
