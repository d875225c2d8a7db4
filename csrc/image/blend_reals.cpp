// Resizes any real type but uint8, from any strides. The height comes first unless it grows, so
// what lies between the two passes is never larger than both the source and the result.
#include <cmath>
#include <limits>

#include "copy/plan.h"
#include "image/strip.h"

namespace tde::image {
namespace {

/// `pixels` are a row of strip.source, as Reals that follow one another.
template <class Real>
void blend_across(const Strip& strip, Real* to, const std::byte* pixels) {
  const Taps& across = strip.across;
  const int64_t channels = strip.source.channels;
  for (int64_t x = 0; x < across.size(); ++x) {
    const std::byte* const first =
        pixels + (across.start(x) - across.low()) * channels * sizeof(Real);
    const double* const weights = across.weights(x);
    for (int64_t channel = 0; channel < channels; ++channel) {
      double sum = -0.0;
      for (int64_t tap = 0; tap < across.count(x); ++tap) {
        sum += weights[tap] * load<Real>(first + (tap * channels + channel) * sizeof(Real));
      }
      to[x * channels + channel] = static_cast<Real>(sum);
    }
  }
}

template <class Real>
void round_to(ScalarType type, std::vector<Real>& values) {
  // A cast rounds toward zero. Whole numbers are left alone, as adding a half could round them.
  constexpr Real kAllWhole = 1 / std::numeric_limits<Real>::epsilon();
  const copy::Range range = copy::range_of(type);
  const auto lowest = static_cast<Real>(range.lowest);
  const auto highest = static_cast<Real>(std::floor(range.highest_real));
  for (Real& value : values) {
    const Real half = std::abs(value) < kAllWhole ? std::copysign(Real{0.5}, value) : 0;
    value = std::clamp(value + half, lowest, highest);
  }
}

template <class Real>
void blend_in(const Strip& strip) {
  constexpr ScalarType kReal = c10::CppTypeToScalarType<Real>::value;
  const Pixels& from = strip.source;
  const ScalarType type = from.element.type;
  const std::array shape{from.width, from.channels};
  const std::array strides{from.pixel_stride, from.channel_stride};
  const std::array<int64_t, 2> dense{from.channels * int64_t{sizeof(Real)}, sizeof(Real)};
  const copy::Plan widening(shape, {nullptr, dense, kReal}, {from.data, strides, from.element});
  const bool is_read_in_place =
      from.element == Element{kReal} && is_row_major(shape, strides, sizeof(Real));
  std::vector<std::byte> widened(is_read_in_place ? 0 : from.width * dense[0]);
  const auto source_row = [&](int64_t y) {
    if (!is_read_in_place) {
      widening.run(widened.data(), from.row(y), 0, widening.tiles());
    }
    return is_read_in_place ? from.row(y) : widened.data();
  };

  // When the height grows, no row has more taps than there are places here.
  const bool width_first = strip.work.height > from.height;
  const int64_t values = strip.across.size() * from.channels;
  std::array<int64_t, 4> kept_rows{-1, -1, -1, -1};
  std::vector<Real> kept(width_first ? kept_rows.size() * values : 0);
  const auto narrowed_row = [&](int64_t y) {
    Real* const place = &kept[y % kept_rows.size() * values];
    if (std::exchange(kept_rows[y % kept_rows.size()], y) != y) {
      blend_across(strip, place, source_row(y));
    }
    return reinterpret_cast<const std::byte*>(place);
  };

  std::vector<Real> blended(values);
  std::vector<Real> line(width_first ? 0 : from.width * from.channels);
  std::vector<Real>& sums = width_first ? blended : line;
  std::vector<std::byte> finished(values * size_of(type));
  const copy::Conversion narrowing({kReal}, type);
  const std::array<int64_t, 3> finished_strides{0, from.channels * size_of(type), size_of(type)};
  for (int64_t row = 0; row < strip.down.size(); ++row) {
    std::ranges::fill(sums, Real{-0.0});
    for (int64_t tap = 0; tap < strip.down.count(row); ++tap) {
      const int64_t y = strip.down.start(row) + tap;
      const std::byte* value = width_first ? narrowed_row(y) : source_row(y);
      const auto weight = static_cast<Real>(strip.down.weights(row)[tap]);
      for (Real& sum : sums) {
        sum += weight * load<Real>(std::exchange(value, value + sizeof(Real)));
      }
    }
    if (!width_first) {
      blend_across(strip, blended.data(), reinterpret_cast<const std::byte*>(line.data()));
    }
    if (is_integer(type)) {
      round_to(type, blended);
    }
    narrowing(finished.data(), reinterpret_cast<const std::byte*>(blended.data()), values);
    strip.deliver(row, 1, {finished.data(), finished_strides, {type}});
  }
}

}  // namespace

void blend_reals(const Strip& strip) {
  const bool float_will_do =
      copy::fits_in_float(strip.source.element.type) && Taps::bound(strip.work, Axis::Down) <= 64;
  float_will_do ? blend_in<float>(strip) : blend_in<double>(strip);
}

}  // namespace tde::image
