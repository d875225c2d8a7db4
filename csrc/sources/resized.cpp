#include "sources/resized.h"

#include "runtime/modes.h"
#include "runtime/upcalls.h"
#include "sources/file_watch.h"
#include "sources/pillow.h"
#include "sources/protocols.h"
#include "sources/tensor.h"

#include <pybind11/stl.h>

namespace tde {
namespace {

/// NumPy does not keep the mmap that an ndarray lies in from being closed.
bool lies_in_closed_map(py::handle ndarray) {
  static PyObject* const base = intern("base");
  py::object owner = ndarray.attr(base);
  while (classify(owner).kind == Kind::NdArray) {
    owner = owner.attr(base);
  }
  return std::string_view(Py_TYPE(owner.ptr())->tp_name) == "mmap.mmap" &&
         owner.attr("closed").cast<bool>();
}

}  // namespace

Reading read_resized(py::handle resized, const Traits& /*traits*/, Attempt& /*attempt*/) {
  static PyObject* const image_attribute = intern("_image");
  static PyObject* const numbers_attribute = intern("_numbers");
  const py::object image = resized.attr(image_attribute);
  const Traits traits = classify(image);
  if (traits.kind == Kind::NdArray && lies_in_closed_map(image)) {
    refuse_closed_map();
  }
  std::optional<ArrayView> pixels;
  const std::byte* const* lines = nullptr;
  if (std::optional<PixelLines> read = read_pillow_lines(image, traits)) {
    pixels = std::move(read->view);
    lines = read->lines;
  } else if (traits.kind != Kind::Tensor) {
    Attempt attempt;
    pixels = read_array(image, traits, attempt).view;
    if (!pixels && attempt.any()) {
      attempt.raise();
    }
  } else if (is_plain_tensor(image) && !records_history(unpack_tensor(image)) &&
             (is_plain_eager() || is_faking() || is_only_observed())) {
    pixels = view_tensor(unpack_tensor(image));
    if (pixels->on_host() && !pixels->empty() && !is_mapped(pixels->data)) {
      refuse_closed_map();
    }
  } else {
    return {.items = upcall::resize_by_aten(resized), .yields = Yields::NoRows};
  }
  // The class has checked them against the shape that the image had then, which they begin with.
  const auto [rows, columns, channels, top, left, box_height, box_width, height, width, flip,
              filter, antialias] = resized.attr(numbers_attribute).cast<std::array<int64_t, 12>>();
  Dims shape{rows, columns, channels};
  shape.resize(channels == 0 ? 2 : 3);
  if (!pixels || pixels->column || !pixels->on_host() || pixels->shape != shape) {
    fail(PyExc_ValueError, "expected the image of a Resized to be an array of numbers of shape ",
         tuple_text(shape), ", but found ",
         pixels ? "shape " + tuple_text(pixels->shape) : "other objects");
  }
  const ScalarType type = pixels->element.type;
  const auto chosen = static_cast<copy::Filter>(filter);
  if (!is_number_type(type) ||
      (chosen != copy::Filter::Nearest && (type == ScalarType::Bool || c10::isComplexType(type)))) {
    fail(PyExc_ValueError, "expected mode='nearest' for an image of ", dtype_name(type),
         ", whose values cannot be blended");
  }
  const Dims& strides = pixels->strides;
  ArrayView view;
  view.resampling = std::make_unique<copy::Resampling>(copy::Resampling{
      .data = (lines != nullptr ? lines[top] : pixels->data + top * strides[0]) + left * strides[1],
      .shape = {box_height, box_width, std::max<int64_t>(channels, 1)},
      .strides = {strides[0], strides[1], channels == 0 ? 0 : strides[2]},
      .element = pixels->element,
      .lines = lines != nullptr ? lines + top : nullptr,
      .height = height,
      .width = width,
      .flip = flip != 0,
      .filter = chosen,
      .antialias = antialias != 0});
  shape[0] = height;
  shape[1] = width;
  static_cast<Block&>(view) = {nullptr, shape, row_major_strides(shape, size_of(type)), {type}};
  view.protocol = pixels->protocol;
  view.read_only = true;
  // An image that had to be copied to be read is let go as soon as it has been resized.
  const bool is_in_place = traits.kind != Kind::Other || pixels->provenance == Provenance::Lent;
  view.provenance = is_in_place ? Provenance::Lent : Provenance::Copied;
  view.owner = std::move(pixels->owner);
  return {.view = std::move(view), .yields = Yields::NoRows};
}

}  // namespace tde
