#include "sources/dataset/packed_column.h"

#include "runtime/torch_python.h"

namespace tde {
namespace {

// The positions in Level.
enum LevelPart : uint8_t { kKind, kLength, kValidity, kData, kWidth, kItems };

/// Null for None.
const std::byte* address_in(py::handle tensor) {
  return tensor.is_none() ? nullptr
                          : static_cast<const std::byte*>(unpack_tensor(tensor).const_data_ptr());
}

}  // namespace

Column column_of_packed(py::handle packed) {
  const auto part = [&](LevelPart which) -> py::handle {
    return PyTuple_GET_ITEM(packed.ptr(), which);
  };
  const auto kind = part(kKind).cast<std::string_view>();
  Column column;
  column.chunks.push_back({.data = address_in(part(kData)),
                           .validity = address_in(part(kValidity)),
                           .length = part(kLength).cast<int64_t>()});
  if (!part(kData).is_none()) {
    column.element = {unpack_tensor(part(kData)).scalar_type()};
    column.stride = size_of(column.element.type);
  }
  if (kind == "lists") {
    column.form = part(kData).is_none() ? Column::Form::FixedList : Column::Form::List;
    column.width = part(kWidth).cast<int64_t>();
    column.children.push_back(column_of_packed(part(kItems)));
  } else if (kind == "picks") {
    column.form = Column::Form::Dictionary;
    column.children.push_back(column_of_packed(part(kItems)));
  } else if (kind == "text") {
    column.form = Column::Form::Strings;
    column.is_utf8 = true;
    column.heaps.push_back({address_in(part(kItems))});
  } else {
    column.form = Column::Form::Numbers;
    column.is_weakly_typed = kind == "python numbers";
    column.promoted_type = unpack_dtype(part(kItems)).value();
  }
  return column;
}

}  // namespace tde
