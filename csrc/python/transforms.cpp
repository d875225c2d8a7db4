// What _planning/torchvision_steps runs natively: fused transforms, and the store under its cache.
#include <pybind11/stl.h>

#include "assemble/transforms/fingerprint.h"
#include "assemble/transforms/pipeline.h"
#include "core/memory/shared_store.h"
#include "python/bindings.h"

namespace tde {
namespace {

using transforms::Pipeline;
using transforms::Recipe;

/// It remembers what it was drawn for, as an image of another shape would be read out of bounds.
struct DrawnRecipe {
  Recipe recipe;
  int64_t channels;
  transforms::Size size;

  [[nodiscard]] ByteImage read(py::handle source) const {
    ByteImage image = read_byte_image(source);
    TORCH_CHECK_VALUE(image.pixels.channels == channels && image.pixels.height == size.height &&
                          image.pixels.width == size.width,
                      "the image has changed its mode or its size while it was being transformed");
    return image;
  }
};

Pipeline make_pipeline(const py::list& described, py::object order, int64_t most_pixels,
                       const std::map<int64_t, std::pair<py::object, bool>>& given) {
  std::vector<transforms::Step> steps;
  for (const py::handle step : described) {
    steps.push_back(transforms::read_step(step));
  }
  std::map<int64_t, transforms::Ending> endings;
  for (const auto& [channels, ending] : given) {
    const auto& [levels, is_planar] = ending;
    endings[channels] = {levels.is_none() ? at::Tensor() : unpack_tensor(levels), is_planar};
  }
  return {std::move(steps), {std::move(order), most_pixels}, std::move(endings)};
}

std::optional<DrawnRecipe> draw_for(const Pipeline& pipeline, int64_t channels, int64_t height,
                                    int64_t width, py::handle generator) {
  std::optional<Recipe> recipe = pipeline.draw(
      channels, {height, width},
      generator.is_none() ? at::detail::getDefaultCPUGenerator() : unpack_generator(generator));
  if (!recipe) {
    return std::nullopt;
  }
  return DrawnRecipe{std::move(*recipe), channels, {height, width}};
}

py::object batch_of_rows(const Pipeline& pipeline, py::handle images,
                         const std::vector<int64_t>& rows) {
  at::Tensor batch = pipeline.batch(read_bytes(images), rows);
  return batch.defined() ? wrap_tensor(std::move(batch)) : py::none();
}

void bind_pipeline(py::module_& module) {
  py::class_<DrawnRecipe>(module, "_Recipe")
      .def_property_readonly("shape",
                             [](const DrawnRecipe& drawn) {
                               const Recipe& recipe = drawn.recipe;
                               return py::make_tuple(recipe.channels, recipe.size.height,
                                                     recipe.size.width);
                             })
      .def_property_readonly("kinship", [](const DrawnRecipe& drawn) {
        return static_cast<int>(drawn.recipe.kinship);
      });
  py::class_<Pipeline>(module, "_Pipeline")
      .def(py::init(&make_pipeline))
      .def("draw", draw_for)
      .def("sample",
           [](const Pipeline& pipeline, const DrawnRecipe& drawn, py::handle image) {
             return enter_from_pybind(
                 [&] { return wrap_tensor(pipeline.sample(drawn.recipe, drawn.read(image))); });
           })
      .def("new_batch",
           [](const Pipeline& pipeline, const DrawnRecipe& drawn, int64_t count) {
             return enter_from_pybind(
                 [&] { return wrap_tensor(pipeline.new_batch(drawn.recipe, count)); });
           })
      .def("write",
           [](const Pipeline& pipeline, const DrawnRecipe& drawn, py::handle image,
              py::handle batch, int64_t place) {
             return enter_from_pybind([&] {
               return py::bool_(
                   pipeline.write(drawn.recipe, drawn.read(image), unpack_tensor(batch), place));
             });
           })
      .def("batch",
           [](const Pipeline& pipeline, py::handle images, const std::vector<int64_t>& rows) {
             return enter_from_pybind([&] { return batch_of_rows(pipeline, images, rows); });
           });
}

void bind_store(py::module_& module) {
  py::class_<SharedStore>(module, "_SharedStore", py::buffer_protocol())
      .def_buffer([](const SharedStore& store) {
        return py::buffer_info(reinterpret_cast<const uint8_t*>(store.whole().data()),
                               std::ssize(store.whole()));
      })
      .def(py::init<int64_t, std::optional<int>>())
      .def_property_readonly("descriptor", &SharedStore::descriptor)
      .def_property_readonly("room", &SharedStore::room)
      .def("find",
           [](const SharedStore& store, std::string_view key) -> py::object {
             const std::optional<std::string_view> value = store.find(key);
             const int64_t start = value ? value->data() - store.whole().data() : 0;
             return value ? py::object(py::int_(start)) : py::none();
           })
      .def("keep", [](SharedStore& store, std::string_view key, std::string_view head,
                      const py::buffer& rest) {
        const py::buffer_info bytes = rest.request();
        TORCH_CHECK_VALUE(PyBuffer_IsContiguous(bytes.view(), 'C'), "expected dense bytes");
        const std::string_view tail(static_cast<const char*>(bytes.ptr), bytes.view()->len);
        without_gil([&] { store.keep(key, {head, tail}); });
      });
}

}  // namespace

void bind_transforms(py::module_& module) {
  bind_pipeline(module);
  bind_store(module);
  module.def("_fingerprint", transforms::fingerprint);
}

}  // namespace tde
