#include "assemble/transforms/steps.h"

#include <pybind11/stl.h>

namespace tde::transforms {
namespace {

class Described {
 public:
  explicit Described(py::handle object) : object_(hold(object)) {}

  template <class T>
  [[nodiscard]] T get(const char* name) const {
    return object_.attr(name).cast<T>();
  }
  [[nodiscard]] bool has(const char* name) const { return !object_.attr(name).is_none(); }

  /// The enumerator at the position of the attribute's text in `names`.
  template <class Enum>
  [[nodiscard]] Enum choice(const char* name, std::initializer_list<std::string_view> names) const {
    const auto* found = std::ranges::find(names, get<std::string>(name));
    TORCH_CHECK_VALUE(found != names.end(), "unknown ", name);
    return static_cast<Enum>(found - names.begin());
  }

  [[nodiscard]] image::Filter filter() const {
    return choice<image::Filter>("filter", {"", "nearest", "bilinear", "bicubic"});
  }
  [[nodiscard]] Size size() const {
    const auto [height, width] = get<std::array<int64_t, 2>>("size");
    return {height, width};
  }
  [[nodiscard]] Fill fill() const {
    const auto levels = get<std::vector<uint8_t>>("fill");
    const auto level = [&](size_t band) -> image::Colour {
      return levels.at(levels.size() == 1 ? 0 : band);
    };
    return {level(0) | level(1) << 8U | level(2) << 16U, levels.size() > 1};
  }
  [[nodiscard]] Pad pad() const {
    return {get<std::array<int64_t, 4>>("widths"),
            choice<image::Border>("border", {"constant", "edge", "reflect", "symmetric"}), fill()};
  }
  [[nodiscard]] std::optional<Pad> pad(const char* name) const {
    return has(name) ? std::optional(Described(object_.attr(name)).pad()) : std::nullopt;
  }
  [[nodiscard]] Patch patch() const { return {get<Range>("share"), get<Range>("log_aspect")}; }

 private:
  py::object object_;
};

}  // namespace

Step read_step(py::handle described) {
  const Described step(described);
  const auto kind = step.get<std::string>("kind");
  if (kind == "Chance") {
    return Chance{step.get<float>("p"), step.get<bool>("or_equal"), step.get<int64_t>("steps")};
  }
  if (kind == "Flip") {
    return Flip{step.choice<image::Axis>("axis", {"down", "across"})};
  }
  if (kind == "Resize") {
    return Resize{step.has("size") ? std::optional(step.size()) : std::nullopt,
                  step.get<int64_t>("shorter"), step.get<int64_t>("longest"), step.filter()};
  }
  if (kind == "CentreCrop") {
    return CentreCrop{step.size()};
  }
  if (kind == "Pad") {
    return step.pad();
  }
  if (kind == "RandomCrop") {
    return RandomCrop{step.size(), step.pad("first"), step.pad("if_needed"),
                      step.get<bool>("is_v2")};
  }
  if (kind == "RandomResizedCrop") {
    return RandomResizedCrop{step.patch(), step.get<Range>("aspect"), step.size(), step.filter()};
  }
  if (kind == "RandomRotation") {
    return RandomRotation{
        step.get<Range>("degrees"),
        {0, step.get<std::optional<Range>>("centre"), step.get<bool>("expand"), step.filter(), 0},
        step.fill()};
  }
  if (kind == "Jitter") {
    return Jitter{step.get<std::array<std::optional<Range>, 4>>("amounts")};
  }
  if (kind == "Grey") {
    return Grey{step.get<int64_t>("channels")};
  }
  TORCH_CHECK_VALUE(kind == "Erase", "unknown kind of step");
  return Erase{step.patch(), step.get<std::vector<float>>("values")};
}

}  // namespace tde::transforms
