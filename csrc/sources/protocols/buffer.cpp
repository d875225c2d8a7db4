#include "sources/protocols/buffer.h"

#include <string_view>

#include "core/model/element_types.h"
#include "runtime/torch_python.h"
#include "sources/protocols/numpy.h"

namespace tde {
namespace {

/// Never moves: an exporter may point `shape` and `strides` into the struct itself.
struct HeldBuffer {
  Py_buffer buffer{};

  HeldBuffer() = default;
  HeldBuffer(const HeldBuffer&) = delete;
  HeldBuffer& operator=(const HeldBuffer&) = delete;
  ~HeldBuffer() { PyBuffer_Release(&buffer); }
};

/// The item size decides an integer's width: exporters disagree on that of "<l".
std::optional<Element> parse_format(std::string_view format, int64_t size) {
  char order = '@';
  if (!format.empty() &&
      std::string_view("@=<>!^").find(format.front()) != std::string_view::npos) {
    order = format.front();
    format.remove_prefix(1);
  }
  struct Code {
    std::string_view text;
    char kind;
    int64_t least;
    int64_t most;
  };
  constexpr std::array<Code, 22> kCodes{{
      {"?", 'b', 1, 1},   {"b", 'i', 1, 1},  {"B", 'u', 1, 1}, {"c", 'u', 1, 1},
      {"h", 'i', 2, 2},   {"H", 'u', 2, 2},  {"i", 'i', 4, 4}, {"I", 'u', 4, 4},
      {"l", 'i', 4, 8},   {"L", 'u', 4, 8},  {"q", 'i', 8, 8}, {"Q", 'u', 8, 8},
      {"n", 'i', 8, 8},   {"N", 'u', 8, 8},  {"e", 'f', 2, 2}, {"f", 'f', 4, 4},
      {"d", 'f', 8, 8},   {"Zf", 'c', 8, 8}, {"F", 'c', 8, 8}, {"Zd", 'c', 16, 16},
      {"D", 'c', 16, 16}, {"P", 'u', 8, 8},
  }};
  const auto* code = std::ranges::find(kCodes, format, &Code::text);
  if (code == kCodes.end() || size < code->least || size > code->most) {
    return std::nullopt;
  }
  const std::optional<ScalarType> type = type_of_kind(code->kind, size);
  return type ? std::optional(Element{*type, encoding_of_order(order, *type)}) : std::nullopt;
}

/// Starts a view that owns the export. Null if the object declines.
const Py_buffer* acquire(py::handle object, int flags, ArrayView& view) {
  auto held = std::make_unique<HeldBuffer>();
  const Py_buffer* buffer = &held->buffer;
  if (PyObject_GetBuffer(object.ptr(), &held->buffer, flags) != 0) {
    held->buffer.obj = nullptr;
    return nullptr;
  }
  view.owner = Owner(std::move(held));
  view.protocol = Protocol::Buffer;
  view.data = static_cast<std::byte*>(buffer->buf);
  view.read_only = buffer->readonly != 0;
  view.frozen = view.read_only && is_frozen(object);
  return buffer;
}

}  // namespace

std::optional<ArrayView> read_buffer(py::handle object, Refusal& refusal) {
  ArrayView view;
  const Py_buffer* buffer = acquire(object, PyBUF_RECORDS_RO, view);
  if (buffer == nullptr) {
    return refusal.declined();
  }
  const char* format = buffer->format == nullptr ? "B" : buffer->format;
  const std::optional<Element> element = parse_format(format, buffer->itemsize);
  if (!element) {
    return refusal.unsupported(
        c10::str("buffer format '", format, "' with ", buffer->itemsize, "-byte items"),
        "convert to a numeric type or select a numeric field first");
  }
  view.element = *element;
  validate_ndim(buffer->ndim, view.protocol);
  if (buffer->shape == nullptr && buffer->ndim > 0) {
    fail(PyExc_ValueError, "malformed buffer: shape is NULL, but ndim is ", buffer->ndim);
  }
  for (int d = 0; d < buffer->ndim; ++d) {
    view.shape.push_back(buffer->shape[d]);
    if (buffer->strides != nullptr) {
      view.strides.push_back(buffer->strides[d]);
    }
  }
  validate(view, view.protocol);
  return view;
}

std::optional<ArrayView> read_bytes(py::handle object, Refusal& refusal) {
  ArrayView view;
  const Py_buffer* buffer = acquire(object, PyBUF_SIMPLE, view);
  if (buffer == nullptr) {
    return refusal.declined();
  }
  view.element = {ScalarType::Byte};
  view.shape = {buffer->len};
  validate(view, view.protocol);
  return view;
}

std::optional<ArrayView> read_record_bytes(py::handle object) {
  Refusal refusal;
  if (PyObject_CheckBuffer(object.ptr()) == 0 || read_buffer(object, refusal) ||
      !refusal.is_final()) {
    return std::nullopt;
  }
  return read_bytes(object, refusal);
}

bool is_raw_bytes(py::handle object, const ArrayView& view) {
  if (view.protocol != Protocol::Buffer || view.ndim() != 1 || !is_integer(view.element.type) ||
      size_of(view.element.type) != 1 || (view.shape[0] > 1 && view.strides[0] != 1)) {
    return false;
  }
  // These two say what their elements are.
  for (const py::handle base : hold(Py_TYPE(object.ptr())->tp_mro)) {
    const std::string_view name = reinterpret_cast<PyTypeObject*>(base.ptr())->tp_name;
    if (name == "array.array") {
      return false;
    }
    if (name == "_ctypes.Array") {
      return py::str("c").equal(py::object(object.attr("_type_").attr("_type_")));
    }
  }
  return true;
}

void reinterpret(ArrayView& view, ScalarType type) {
  const int64_t size = size_of(type);
  if (view.shape[0] % size != 0) {
    fail(PyExc_ValueError, "expected a length that is a multiple of ", size, " bytes, the size of ",
         dtype_name(type), ", but found ", view.shape[0], " bytes");
  }
  view.shape[0] /= size;
  view.strides[0] = size;
  view.element = {type};
}

}  // namespace tde
