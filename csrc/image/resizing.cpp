#include "image/resizing.h"

#include "copy/engine.h"
#include "image/strip.h"

namespace tde::image {
namespace {

/// Moves the elements as they are, so it takes any type.
void pick_nearest(const Strip& strip) {
  const Pixels& from = strip.work.source;
  const int64_t size = size_of(from.element.type);
  // A pixel of three bytes in a row is moved as one word, and any other a value at a time.
  using Colour = std::array<std::byte, 3>;
  const bool has_colours = size == 1 && from.channels == 3 && from.channel_stride == 1;
  const int64_t words = has_colours ? 1 : from.channels;
  std::vector<int64_t> offsets;
  offsets.reserve(strip.across.size() * words);
  for (int64_t x = 0; x < strip.across.size(); ++x) {
    for (int64_t channel = 0; channel < words; ++channel) {
      offsets.push_back(strip.across.start(x) * from.pixel_stride + channel * from.channel_stride);
    }
  }
  const int64_t row_bytes = strip.across.size() * from.channels * size;
  const int64_t height = kBandBytes / row_bytes + 1;
  std::vector<std::byte> band(height * row_bytes);
  const std::array<int64_t, 3> strides{row_bytes, from.channels * size, size};
  const auto pick = [&]<class Word>(Word) {
    for (int64_t top = 0; top < strip.down.size(); top += height) {
      const int64_t count = std::min(height, strip.down.size() - top);
      std::byte* to = band.data();
      for (int64_t row = top; row < top + count; ++row) {
        const std::byte* const source = from.row(strip.down.start(row));
        const std::byte* const next =
            from.row(strip.down.start(std::min(row + 1, strip.down.size() - 1)));
#pragma GCC unroll 4
        for (const int64_t offset : offsets) {
          __builtin_prefetch(next + offset);
          std::memcpy(std::exchange(to, to + sizeof(Word)), source + offset, sizeof(Word));
        }
      }
      strip.deliver(top, count, {band.data(), strides, from.element});
    }
  };
  has_colours                    ? pick(Colour{})
  : size == sizeof(ElementBytes) ? pick(ElementBytes{})
                                 : visit_word(size, pick);
}

/// Its parts are strips of about equal height.
class Resizing final : public copy::Computed {
 public:
  explicit Resizing(const Work& work) : work_(work) {
    // In doubles, because an array that repeats itself may claim any size.
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const double down = real(Taps::bound(work, Axis::Down));
    const double across = real(Taps::bound(work, Axis::Across));
    const double rows = real(work.window.height);
    const double columns = real(work.window.width);
    const double tap = real(work.source.channels) * (work.blends_bytes() ? 0.4 : 4);
    const double pass_across = columns * across * tap;
    const bool height_first =
        work.blends_bytes() ? work.height_first : work.height <= work.source.height;
    const double shrinking = height_first ? real(work.source.width) / real(work.width)
                                          : real(work.source.height) / real(work.height);
    const double pass_down = columns * down * tap;
    const double first_pass = !work.blends() ? 0 : height_first ? pass_down : pass_across;
    const double row = first_pass * shrinking + (height_first ? pass_across : pass_down) +
                       columns * real(work.source.channels) * 4 + down * kWeightCost;
    // Each strip works out its weights anew, and repeats the first pass for the rows at its edges.
    const double start = columns * across * kWeightCost + (height_first ? 0 : down * first_pass);
    cost_ = static_cast<int64_t>(std::min(start + rows * row, 0x1p48));
    parts_ = static_cast<int64_t>(std::clamp(rows * row / (4 * start), 1.0, rows));
  }

  [[nodiscard]] int64_t cost() const override { return cost_; }
  [[nodiscard]] int64_t parts() const override { return parts_; }

  void write(const Target& to, int64_t first, int64_t last) const override {
    const int64_t rows = work_.window.height;
    const Strip strip(work_, to, first * rows / parts_, last * rows / parts_);
    (work_.blends_bytes() ? blend_bytes : work_.blends() ? blend_reals : pick_nearest)(strip);
  }

  void for_each_input(c10::function_ref<void(IntArrayRef, const Input&)> visit) const override {
    const Pixels& from = work_.source;
    for (int64_t y = 0; y < from.height; ++y) {
      visit({from.width, from.channels},
            {from.row(y), {from.pixel_stride, from.channel_stride}, from.element});
    }
  }

 private:
  static constexpr double kWeightCost = 20;

  Work work_;
  int64_t cost_;
  int64_t parts_;
};

}  // namespace

Strip::Strip(const Work& work, const Target& to, int64_t first, int64_t last)
    : work(work),
      to(to),
      first(first),
      down(work, Axis::Down, first, last),
      across(work, Axis::Across, 0, work.window.width),
      source(
          work.source.crop({0, across.low(), work.source.height, across.high() - across.low()})) {}

void Strip::deliver(int64_t row, int64_t count, const Input& rows) const {
  const std::array shape{count, across.size(), source.channels};
  const size_t ndim = to.strides.size();
  Target place = to;
  place.data += (first + row) * to.strides[0];
  place.affine = to.affine.part(first + row, /*kept=*/1);
  copy::copy(IntArrayRef(shape).slice(0, ndim), place,
             {rows.data, rows.strides.slice(0, ndim), rows.element}, nullptr);
}

std::shared_ptr<const copy::Computed> computed(const Work& work) {
  return std::make_shared<Resizing>(work);
}

}  // namespace tde::image
