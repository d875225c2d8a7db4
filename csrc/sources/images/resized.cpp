#include "sources/images/resized.h"

#include "image/resizing.h"
#include "image/taps.h"
#include "runtime/modes.h"
#include "runtime/upcalls.h"
#include "sources/dataset/file_watch.h"
#include "sources/images/pillow.h"
#include "sources/images/pixels.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// The attributes of a Resized, and then the fields of its Work.
enum ResizedPart : uint8_t {
  kImage,
  kMappingOfImage,
  kWork,
  kImageShape,
  kBox,
  kSize,
  kWindow,
  kFlip,
  kMode,
  kAntialias,
  kHeightFirst,
  kMethod
};

py::object named_part(py::handle object, ResizedPart name) {
  static const std::array names{intern("_image"),      intern("_mapping"),     intern("_work"),
                                intern("image_shape"), intern("box"),          intern("size"),
                                intern("window"),      intern("flip"),         intern("mode"),
                                intern("antialias"),   intern("height_first"), intern("method")};
  return object.attr(names.at(name));
}

/// A Work of _images/work.py.
class PythonWork {
 public:
  explicit PythonWork(py::object work) : work_(std::move(work)) {}

  [[nodiscard]] py::handle object() const { return work_; }
  [[nodiscard]] Dims image_shape() const { return integers(kImageShape); }
  [[nodiscard]] bool is_by_pillow() const { return text(kMethod) == "by Pillow"; }

  /// `whole` has the image_shape().
  [[nodiscard]] image::Work on(const image::Pixels& whole) const {
    using enum image::Filter;
    const std::string_view mode = text(kMode);
    const Dims size = integers(kSize);
    return {.source = whole.crop(rect(kBox)),
            .height = size[0],
            .width = size[1],
            .window = rect(kWindow),
            .flip = named_part(work_, kFlip).cast<bool>(),
            .filter = mode == "bilinear"             ? Bilinear
                      : mode == "bicubic"            ? Bicubic
                      : text(kMethod) == "as Pillow" ? PillowNearest
                                                     : TorchNearest,
            .antialias = named_part(work_, kAntialias).cast<bool>(),
            .height_first = named_part(work_, kHeightFirst).cast<bool>()};
  }

 private:
  [[nodiscard]] std::string_view text(ResizedPart name) const {
    return named_part(work_, name).cast<std::string_view>();
  }
  [[nodiscard]] Dims integers(ResizedPart name) const {
    Dims values;
    for (const py::handle value : py::tuple(named_part(work_, name))) {
      values.push_back(value.cast<int64_t>());
    }
    return values;
  }
  [[nodiscard]] image::Rect rect(ResizedPart name) const {
    const Dims values = integers(name);
    return {values[0], values[1], values[2], values[3]};
  }

  py::object work_;
};

}  // namespace

Reading read_resized(py::handle resized, const Traits& /*traits*/, Attempt& /*attempt*/) {
  const py::object image = named_part(resized, kImage);
  const PythonWork described(named_part(resized, kWork));
  const Traits traits = classify(image);
  if (const py::object mapping = named_part(resized, kMappingOfImage);
      !mapping.is_none() && mapping.attr("closed").cast<bool>()) {
    refuse_closed_map();
  }
  if (described.is_by_pillow()) {
    const py::object result = upcall::resize_by_library(image, described.object());
    ArrayView view = view_image(result, classify(result)).value();
    view.provenance = Provenance::Lent;  // Its memory is read-only.
    return {.view = std::move(view), .yields = Yields::NoRows};
  }
  if (traits.kind == Kind::Tensor &&
      !(is_plain_tensor(image) && !records_history(unpack_tensor(image)) &&
        (is_plain_eager() || is_faking() || is_only_observed()))) {
    return {.items = upcall::resize_by_library(image, described.object()),
            .yields = Yields::NoRows};
  }
  std::optional<PixelLines> in_lines = read_pillow_lines(image, traits);
  std::optional<ArrayView> pixels =
      in_lines ? std::move(in_lines->view) : view_image(image, traits);
  Dims shape = described.image_shape();
  if (!pixels || !pixels->is_one_block() || !pixels->on_host() || pixels->shape != shape) {
    fail(PyExc_ValueError, "expected the image of a Resized to be an array of numbers of shape ",
         tuple_text(shape), ", but found ",
         pixels ? "shape " + tuple_text(pixels->shape) : "other objects");
  }
  const image::Work work = described.on(pixels_of(*pixels, in_lines ? in_lines->lines : nullptr));
  const ScalarType type = pixels->element.type;
  if (!is_number_type(type) ||
      (work.blends() && (type == ScalarType::Bool || c10::isComplexType(type)))) {
    fail(PyExc_ValueError, "expected mode='nearest' for an image of ", dtype_name(type),
         ", whose values cannot be blended");
  }
  shape[0] = work.window.height;
  shape[1] = work.window.width;
  ArrayView view;
  static_cast<Block&>(view) = {nullptr, shape, row_major_strides(shape, size_of(type)), {type}};
  view.computed = image::computed(work);
  view.protocol = pixels->protocol;
  view.read_only = true;
  // An image that had to be copied to be read is let go as soon as it has been resized.
  const bool is_in_place = traits.kind != Kind::Other || pixels->provenance == Provenance::Lent;
  view.provenance = is_in_place ? Provenance::Lent : Provenance::Copied;
  view.owner = std::move(pixels->owner);
  return {.view = std::move(view), .yields = Yields::NoRows};
}

py::object taps_of(py::handle work, py::handle axis) {
  const PythonWork described(hold(work));
  const Dims shape = described.image_shape();
  const image::Work native =
      described.on(pixels_of({nullptr, shape, Dims(shape.size(), 0), {}}, nullptr));
  const bool is_down = axis.cast<int>() == 0;
  const image::Taps taps(native, is_down ? image::Axis::Down : image::Axis::Across, 0,
                         is_down ? native.window.height : native.window.width);
  py::list places;
  py::list weights;
  for (int64_t i = 0; i < taps.size(); ++i) {
    Dims own_places(taps.most(), taps.start(i));
    Dims own_weights(taps.most(), 0);
    for (int64_t tap = 0; tap < taps.count(i); ++tap) {
      own_places[tap] += tap;
      own_weights[tap] = taps.fixed_weight(i, tap);
    }
    places.append(tuple_of_ints(own_places));
    weights.append(tuple_of_ints(own_weights));
  }
  return py::make_tuple(places, weights, image::kWeightBits);
}

}  // namespace tde
