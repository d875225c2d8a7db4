#include "sources/images/pillow.h"

#include <array>

#include "sources/arrow/abi.h"
#include "sources/protocols/protocols.h"

namespace tde {
namespace {

/// Where the values that __array_interface__ gives for a mode lie in Pillow's memory.
struct PixelFormat {
  std::string_view mode;
  Element element{ScalarType::Byte};
  int64_t bands = 1;
  int64_t band_stride = 1;

  /// A pixel of several bands always takes four bytes.
  [[nodiscard]] int64_t size() const { return bands > 1 ? 4 : size_of(element.type); }
};

/// LAB is left out, because its interface flips the sign bit of two bands.
constexpr std::array kPixelFormats{
    PixelFormat{.mode = "RGB", .bands = 3},
    PixelFormat{.mode = "L"},
    PixelFormat{.mode = "RGBA", .bands = 4},
    PixelFormat{.mode = "P"},
    PixelFormat{.mode = "1", .element = {ScalarType::Bool, Encoding::LooseBool}},
    PixelFormat{.mode = "F", .element = {ScalarType::Float}},
    PixelFormat{.mode = "I", .element = {ScalarType::Int}},
    PixelFormat{.mode = "I;16", .element = {ScalarType::UInt16}},
    PixelFormat{.mode = "I;16L", .element = {ScalarType::UInt16}},
    PixelFormat{.mode = "I;16N", .element = {ScalarType::UInt16}},
    PixelFormat{.mode = "I;16B", .element = {ScalarType::UInt16, Encoding::Swapped}},
    PixelFormat{.mode = "LA", .bands = 2, .band_stride = 3},
    PixelFormat{.mode = "La", .bands = 2, .band_stride = 3},
    PixelFormat{.mode = "PA", .bands = 2, .band_stride = 3},
    PixelFormat{.mode = "HSV", .bands = 3},
    PixelFormat{.mode = "YCbCr", .bands = 3},
    PixelFormat{.mode = "CMYK", .bands = 4},
    PixelFormat{.mode = "RGBa", .bands = 4},
    PixelFormat{.mode = "RGBX", .bands = 4},
};

/// The start of the struct that Pillow 12 and later hand to C extensions as `image.im.ptr`.
///
/// The export crashes on an image that is mapped over a foreign buffer, and says nothing of padding
/// between lines. Python cannot tell either for sure: `readonly` can be cleared, and the alignment
/// may have been another when the image was made. This struct can.
struct ImagingHeader {
  int mode, type, depth, bands, width, height;
  void* palette;
  std::byte** narrow_lines;
  std::byte** wide_lines;
  std::byte** lines;  ///< The same as one of the two above, and the other is null.
  void* block;
  void* blocks;
  int pixel_size, line_size;

  /// Whether every field that can be checked is as expected. No other layout would pass.
  [[nodiscard]] bool describes(const PixelFormat& format, int64_t rows, int64_t columns) const {
    const bool is_wide = format.size() == 4;
    return bands == format.bands && width == columns && height == rows &&
           pixel_size == format.size() && line_size == columns * format.size() &&
           lines != nullptr && lines == (is_wide ? wide_lines : narrow_lines) &&
           (is_wide ? narrow_lines : wide_lines) == nullptr;
  }

  [[nodiscard]] bool owns_dense_lines() const {
    const auto address = [&](int line) { return reinterpret_cast<uintptr_t>(lines[line]); };
    return (block != nullptr || blocks != nullptr) && address(1) - address(0) == size_t(line_size);
  }
};

/// Whether the image's class leaves alone all that decides what its array is.
bool has_pillows_interface(py::handle image, const Traits& traits) {
  static Imported image_class("PIL.Image", "Image");
  static const std::array names{attribute_of(Offer::ArrayInterface), intern("tobytes"),
                                intern("width"), intern("height")};
  auto* base = reinterpret_cast<PyTypeObject*>(image_class.get().ptr());
  return PyType_Check(base) && traits.exchange_api == nullptr &&
         !traits.type_offers(Offer::DLPack) && !traits.type_offers(Offer::CudaArrayInterface) &&
         PyObject_CheckBuffer(image.ptr()) == 0 && std::ranges::all_of(names, [&](PyObject* name) {
           return _PyType_Lookup(Py_TYPE(image.ptr()), name) == _PyType_Lookup(base, name);
         });
}

/// Null if the lookup fails. The interface is asked next, and raises again whatever matters.
py::object attribute_or_null(py::handle object, PyObject* name) {
  PyObject* found = object ? PyObject_GetAttr(object.ptr(), name) : nullptr;
  if (found == nullptr && object) {
    Refusal().declined();
  }
  return py::reinterpret_steal<py::object>(found);
}

/// `core` is the image's `im`, which holds the pixels. Null unless the two agree on a known mode.
const PixelFormat* format_of(py::handle image, py::handle core) {
  static PyObject* const mode_name = intern("mode");
  const py::object mode = attribute_or_null(image, mode_name);
  const py::object stored = attribute_or_null(core, mode_name);
  if (!mode || !stored || !PyUnicode_CheckExact(mode.ptr()) || !mode.equal(stored)) {
    return nullptr;
  }
  const auto* format =
      std::ranges::find(kPixelFormats, mode.cast<std::string_view>(), &PixelFormat::mode);
  return format == kPixelFormats.end() ? nullptr : format;
}

/// Null unless it is recognised.
const ImagingHeader* header_of(py::handle image, py::handle core, const PixelFormat& format) {
  static PyObject* const size_name = intern("size");
  static PyObject* const pointer_name = intern("ptr");
  constexpr const char* kCapsuleName = "Pillow Imaging";
  const py::object size = attribute_or_null(image, size_name);
  const py::object stored = attribute_or_null(core, size_name);
  const py::object capsule = attribute_or_null(core, pointer_name);
  if (!size || !stored || !size.equal(stored) ||
      PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) {
    return nullptr;
  }
  const auto [width, height] = stored.cast<std::pair<int64_t, int64_t>>();
  const auto* header =
      static_cast<const ImagingHeader*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return header->describes(format, height, width) ? header : nullptr;
}

/// Its strides hold only if the header owns_dense_lines().
ArrayView view_first_line(const ImagingHeader& header, const PixelFormat& format,
                          py::object owner) {
  ArrayView view;
  view.protocol = Protocol::Arrow;
  view.provenance = Provenance::Lent;
  view.read_only = true;
  view.data = header.lines[0];
  view.element = format.element;
  view.shape = {header.height, header.width};
  view.strides = {header.line_size, format.size()};
  if (format.bands > 1) {
    view.shape.push_back(format.bands);
    view.strides.push_back(format.band_stride);
  }
  view.owner = Owner(std::move(owner));
  validate(view, view.protocol);
  return view;
}

py::object core_of(py::handle image) {
  static PyObject* const core_name = intern("im");
  return attribute_or_null(image, core_name);
}

/// The view holds the export, which keeps the pixels even if the image is closed or freed.
std::optional<ArrayView> view_pixels(py::handle image) {
  const py::object core = core_of(image);
  const PixelFormat* format = format_of(image, core);
  const ImagingHeader* header = format != nullptr ? header_of(image, core, *format) : nullptr;
  // A copy of a single line or column would keep some of the strides of the padded pixels.
  if (header == nullptr || header->width <= 1 || header->height <= 1 ||
      !header->owns_dense_lines()) {
    return std::nullopt;
  }
  PyObject* result = PyObject_CallMethodNoArgs(core.ptr(), attribute_of(Offer::ArrowArray));
  if (result == nullptr) {
    return Refusal().declined();  // The image lies in more than one block.
  }
  py::object capsule = steal_or_throw(result);
  if (PyCapsule_IsValid(result, "arrow_array") == 0) {
    return std::nullopt;
  }
  const auto* pixels = static_cast<arrow::Array*>(PyCapsule_GetPointer(result, "arrow_array"));
  const arrow::Array* values = pixels->n_children == 1 ? pixels->children[0] : pixels;
  if (pixels->length != int64_t{header->width} * header->height || values->n_buffers != 2 ||
      values->buffers[1] != header->lines[0]) {
    return std::nullopt;
  }
  return view_first_line(*header, *format, std::move(capsule));
}

}  // namespace

std::optional<PixelLines> read_pillow_lines(py::handle image, const Traits& traits) {
  if (traits.library->read != read_pillow || !has_pillows_interface(image, traits)) {
    return std::nullopt;
  }
  const py::object core = core_of(image);
  const PixelFormat* format = format_of(image, core);
  const ImagingHeader* header = format != nullptr ? header_of(image, core, *format) : nullptr;
  if (header == nullptr || header->height < 1) {
    return std::nullopt;
  }
  return PixelLines{view_first_line(*header, *format, core), header->lines};
}

Reading read_pillow(py::handle image, const Traits& traits, Attempt& attempt) {
  static PyObject* const load_name = intern("load");
  if (has_pillows_interface(image, traits)) {
    // Loading may change the mode and the size, so it comes first. A failure is not tried again, as
    // the second attempt would start from a half-read file.
    PyObject* loaded = PyObject_CallMethodNoArgs(image.ptr(), load_name);
    if (loaded == nullptr) {
      return {attempt.declined()};
    }
    Py_DECREF(loaded);
    if (std::optional<ArrayView> view = view_pixels(image)) {
      return {std::move(view)};
    }
  }
  return try_protocols(image, traits, attempt);
}

}  // namespace tde
