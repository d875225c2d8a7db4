#include "sources/arrow/fields.h"

#include "core/columns/cursor.h"
#include "runtime/native_stack.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

/// A struct column that has been read. Its owner may be released on any thread.
struct SplitTable {
  Column column;
  HeldChunks* held;
  Owner owner;
};
using SharedTable = std::shared_ptr<const SplitTable>;

/// What an exported Schema or Array owns. A consumer may move any struct out of the tree and keep
/// just that one, so each has its own share of the table.
template <class Struct>
struct Borrowed {
  SharedTable table;
  std::vector<arrow::Owned<Struct>> nested{};  ///< The children, and then the dictionary.
  std::vector<Struct*> children{};
  std::vector<const void*> buffers{};
  std::vector<std::byte> validity{};
};

/// A copy of a tree of structs that points to the same strings and buffers.
template <class Struct>
arrow::Owned<Struct> borrow(const Struct& original, const SharedTable& table, int64_t depth = 1) {
  validate_ndim(depth, Protocol::Arrow);
  require_stack();
  arrow::require_children(original, original.n_children);
  auto parts = std::make_unique<Borrowed<Struct>>(Borrowed<Struct>{table});
  parts->nested.reserve(original.n_children + 1);
  const auto nest = [&](const Struct& inner) {
    return &*parts->nested.emplace_back(borrow(inner, table, depth + 1));
  };
  for (int64_t i = 0; i < original.n_children; ++i) {
    parts->children.push_back(nest(*original.children[i]));
  }
  Struct copy = original;
  copy.children = parts->children.data();
  copy.dictionary = original.dictionary == nullptr ? nullptr : nest(*original.dictionary);
  copy.private_data = parts.release();
  copy.release = [](Struct* self) {
    delete static_cast<Borrowed<Struct>*>(self->private_data);
    self->release = nullptr;
  };
  return arrow::Owned<Struct>(copy);
}

/// Gives a borrowed field a validity buffer of its own, which also has the nulls of its `parent`.
void add_nulls_of(const Chunk& parent, arrow::Array& field, std::string_view format) {
  if (format == "n") {
    return;
  }
  if (format == "+r" || format.starts_with("+u")) {
    fail(PyExc_ValueError, "cannot apply the null rows of a struct to a field of format '", format,
         "'; decode that field first");
  }
  if (field.n_buffers < 1 || field.buffers == nullptr) {
    arrow::malformed("expected a validity buffer, but n_buffers is ", field.n_buffers);
  }
  auto& parts = *static_cast<Borrowed<arrow::Array>*>(field.private_data);
  parts.buffers.assign(field.buffers, field.buffers + field.n_buffers);
  const Chunk own{
      .validity = field.null_count == 0 ? nullptr : static_cast<const std::byte*>(field.buffers[0]),
      .first = field.offset};
  parts.validity.resize((field.offset + field.length + 7) / 8);
  for (int64_t row = 0, bit = field.offset; row < field.length; ++row, ++bit) {
    parts.validity[bit / 8] |= std::byte{!parent.lacks(row) && !own.lacks(row)} << (bit % 8);
  }
  parts.buffers[0] = parts.validity.data();
  field.buffers = parts.buffers.data();
  field.null_count = -1;
}

/// The child or the dictionary of `node` in which the rows of its `type` lie.
template <class Struct>
Struct*& inner_of(Struct& node, const Column& type) {
  if (type.form == Column::Form::Dictionary) {
    if (node.dictionary == nullptr) {
      arrow::malformed("dictionary is NULL");
    }
    return node.dictionary;
  }
  const bool has_runs = type.form == Column::Form::Runs;
  arrow::require_children(node, has_runs ? 2 : 1);
  return node.children[has_runs ? 1 : 0];
}

arrow::Owned<arrow::Schema> field_of(const arrow::Schema& whole, const arrow::Schema& /*schema*/,
                                     size_t index, const SharedTable& table) {
  return borrow(*whole.children[index], table);
}

arrow::Owned<arrow::Array> field_of(const arrow::Array& whole, const arrow::Schema& schema,
                                    size_t index, const SharedTable& table) {
  arrow::require_children(whole, schema.n_children);
  arrow::Owned<arrow::Array> owned = borrow(*whole.children[index], table);
  arrow::Array& field = *owned;
  if (std::min({whole.offset, whole.length, field.offset}) < 0 ||
      std::max({whole.offset, whole.length, field.offset}) > kMaxBytes ||
      field.length < whole.offset + whole.length) {
    arrow::malformed("the length or offset of a struct does not fit its field of length ",
                     field.length);
  }
  // A count of nulls with no buffer for them is left as it is, for the consumer to refuse.
  const bool has_validity =
      field.n_buffers < 1 || (field.buffers != nullptr && field.buffers[0] != nullptr);
  if (field.null_count > 0 && has_validity && field.length != whole.length) {
    field.null_count = -1;
  }
  field.offset += whole.offset;
  field.length = whole.length;
  if (whole.null_count != 0 && whole.n_buffers > 0 && whole.buffers != nullptr) {
    Column rows;
    rows.chunks.push_back({.validity = static_cast<const std::byte*>(whole.buffers[0]),
                           .first = whole.offset,
                           .length = whole.length});
    if (Cursor::over(rows, 0).count_nulls() > 0) {
      add_nulls_of(rows.chunks[0], field, schema.children[index]->format);
    }
  }
  return owned;
}

/// As borrow(), with the struct at the leaf of `type` replaced by one of its fields.
template <class Struct>
arrow::Owned<Struct> project(Struct node, arrow::Schema schema, const Column& type, size_t index,
                             const SharedTable& table) {
  if (type.form == Column::Form::Struct) {
    return field_of(node, schema, index, table);
  }
  arrow::Owned<Struct> field =
      project(*inner_of(node, type), *inner_of(schema, type), type.children.front(), index, table);
  arrow::Owned<Struct> copy = borrow(node, table);
  std::swap(*inner_of(*copy, type),
            *field);  // The borrowed struct is released in the field's place.
  if constexpr (std::is_same_v<Struct, arrow::Schema>) {
    copy->metadata = nullptr;  // An extension type describes the struct, and not one field of it.
  }
  return copy;
}

struct FieldStream {
  SharedTable table;
  arrow::Owned<arrow::Schema> schema;
  std::vector<arrow::Owned<arrow::Array>> chunks{};
  size_t next = 0;
};

/// Everything that can fail is done here, since a stream's callbacks must not throw.
std::unique_ptr<FieldStream> prepare_field(const SharedTable& table, size_t index) {
  const arrow::Schema& schema = **table->held->schema;
  auto stream = std::make_unique<FieldStream>(
      FieldStream{table, project(schema, schema, table->column, index, table)});
  for (arrow::Owned<arrow::Array>& whole : table->held->chunks) {
    if (whole->length > 0) {
      stream->chunks.push_back(project(*whole, schema, table->column, index, table));
    }
  }
  return stream;
}

template <class Struct>
void hand_over(arrow::Owned<Struct> from, Struct* to) {
  *to = *from;
  from->release = nullptr;
}

py::capsule export_field(const SharedTable& table, size_t index) {
  using arrow::Stream;
  Stream stream{.get_schema =
                    [](Stream* self, arrow::Schema* out) {
                      auto& field = *static_cast<FieldStream*>(self->private_data);
                      try {
                        hand_over(borrow(*field.schema, field.table), out);
                        return 0;
                      } catch (const std::exception&) {
                        return ENOMEM;
                      }
                    },
                .get_next =
                    [](Stream* self, arrow::Array* out) {
                      auto& field = *static_cast<FieldStream*>(self->private_data);
                      *out = {};
                      if (field.next < field.chunks.size()) {
                        hand_over(std::move(field.chunks[field.next++]), out);
                      }
                      return 0;
                    },
                .get_last_error = [](Stream*) -> const char* { return nullptr; },
                .release =
                    [](Stream* self) {
                      delete static_cast<FieldStream*>(self->private_data);
                      self->release = nullptr;
                    },
                .private_data = prepare_field(table, index).release()};
  // The capsule's address is that of the Stream, which is all that its owner holds.
  using OwnedStream = arrow::Owned<Stream>;
  static_assert(std::is_standard_layout_v<OwnedStream> && sizeof(OwnedStream) == sizeof(Stream));
  return {new OwnedStream(stream), "arrow_array_stream",
          +[](void* held) { delete static_cast<OwnedStream*>(held); }};
}

}  // namespace

py::list split_arrow_struct(ArrowImport table) {
  HeldChunks* held = table.held.get();
  const auto shared = std::make_shared<const SplitTable>(
      SplitTable{std::move(table.column), held, Owner(std::move(table.held))});
  const int64_t rows = shared->column.rows();
  py::list columns;
  for (size_t index = 0; index < shared->column.leaf().children.size(); ++index) {
    const std::string& name = shared->column.leaf().children[index].name;
    const py::cpp_function exporter([shared, index] { return export_field(shared, index); });
    columns.append(py::make_tuple(steal_or_throw(PyUnicode_FromString(name.c_str())),
                                  upcall::arrow_column_class(exporter, rows)));
  }
  return columns;
}

py::object rows_of_tensors(ArrowImport column) {
  const py::bytes metadata(*column.column.tensor_metadata);
  return upcall::rows_of_tensors(split_arrow_struct(std::move(column)), metadata);
}

}  // namespace tde
