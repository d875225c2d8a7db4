#include "sources/images/pixels.h"

#include "sources/dataset/file_watch.h"
#include "sources/images/pillow.h"
#include "sources/protocols/protocols.h"
#include "sources/protocols/tensor.h"

namespace tde {

image::Pixels pixels_of(const Block& block, const std::byte* const* lines) {
  const bool has_channels = block.ndim() == 3;
  return {.data = block.data,
          .height = block.shape[0],
          .width = block.shape[1],
          .channels = has_channels ? block.shape[2] : 1,
          .row_stride = block.strides[0],
          .pixel_stride = block.strides[1],
          .channel_stride = has_channels && block.shape[2] > 1 ? block.strides[2] : 0,
          .element = block.element,
          .lines = lines};
}

std::optional<ArrayView> view_image(py::handle image, const Traits& traits) {
  if (traits.kind == Kind::Tensor) {
    ArrayView view = view_tensor(unpack_tensor(image));
    if (view.on_host() && !view.empty() && !is_mapped(view.data)) {
      refuse_closed_map();
    }
    return view;
  }
  Attempt attempt;
  std::optional<ArrayView> view = read_array(image, traits, attempt).view;
  if (!view && attempt.any()) {
    attempt.raise();
  }
  return view;
}

ArrayView read_bytes(py::handle array) {
  std::optional<ArrayView> view = view_image(array, classify(array));
  if (!view || !view->is_one_block() || !view->on_host() ||
      view->element != Element{ScalarType::Byte}) {
    fail(PyExc_TypeError, "expected an array of uint8, but found ", type_name(array));
  }
  return std::move(*view);
}

ByteImage read_byte_image(py::handle image) {
  std::optional<PixelLines> in_lines = read_pillow_lines(image, classify(image));
  ArrayView view = in_lines ? std::move(in_lines->view) : read_bytes(image);
  TORCH_CHECK_VALUE(
      (view.ndim() == 2 || view.ndim() == 3) && view.element == Element{ScalarType::Byte},
      "expected an image of bytes");
  return {pixels_of(view, in_lines ? in_lines->lines : nullptr), in_lines && view.ndim() == 3,
          std::move(view.owner)};
}

}  // namespace tde
