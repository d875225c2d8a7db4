// The order of the floating-point operations here decides the last bit of a weight, and so must
// stay as it is for uint8 to have Pillow's values.
#include "image/taps.h"

#include <cmath>
#include <utility>

namespace tde::image {
namespace {

/// One axis of a Work.
struct Scaling {
  Scaling(const Work& work, Axis axis)
      : from(axis == Axis::Down ? work.source.height : work.source.width),
        to(axis == Axis::Down ? work.height : work.width),
        scale(static_cast<double>(from) / static_cast<double>(to)),
        stretch(work.antialias ? std::max(scale, 1.0) : 1),
        reach((work.filter == Filter::Bicubic ? 2 : 1) * stretch) {}

  int64_t from;
  int64_t to;
  double scale;
  /// To antialias, the filter is stretched over all the pixels that one of the result stands for.
  double stretch;
  double reach;  ///< How far from its centre a new pixel has taps, in old pixels.
};

/// Keys' cubic, whose slope at a distance of 1 is `slope`.
double cubic(double distance, double slope) {
  const double inner = ((slope + 2) * distance - (slope + 3)) * distance * distance + 1;
  const double outer = (((distance - 5) * distance + 8) * distance - 4) * slope;
  return distance < 1 ? inner : distance < 2 ? outer : 0;
}

/// Where a centre falls just between two pixels, torch takes the later one, except that for small
/// results and for many channels it rounds the scale to float first.
int64_t torch_nearest(const Work& work, const Scaling& line, int64_t position) {
  if (work.height + work.width > 128 && work.source.channels <= 3) {
    return static_cast<int64_t>(__int128_t{2 * position + 1} * line.from / (2 * line.to));
  }
  const double scale = static_cast<float>(line.from) / static_cast<float>(line.to);
  return static_cast<int64_t>(static_cast<float>((static_cast<double>(position) + 0.5) * scale));
}

/// Fills in `weights`, which are zero, and returns the first pixel and how many there are.
std::pair<int64_t, int64_t> weigh(const Work& work, const Scaling& line, int64_t position,
                                  double* weights) {
  const double centre = (static_cast<double>(position) + 0.5) * line.scale;
  // NOLINTBEGIN(bugprone-incorrect-roundings): Pillow rounds in this way.
  auto low = static_cast<int64_t>(centre - line.reach + 0.5);
  auto high = static_cast<int64_t>(centre + line.reach + 0.5);
  // NOLINTEND(bugprone-incorrect-roundings)
  const int64_t start = std::clamp<int64_t>(low, 0, line.from - 1);
  const int64_t end = std::clamp<int64_t>(high, start + 1, line.from);
  // Past the edge, an antialiasing filter is cut off, and any other sees the last pixel again.
  if (work.antialias) {
    low = start;
    high = end;
  } else if (low <= 0) {
    low -= 1;  // The cast has rounded a negative number up.
  }
  const double shrink = 1 / line.stretch;
  double total = 0;
  for (int64_t pixel = low; pixel < high; ++pixel) {
    const double distance = std::abs((static_cast<double>(pixel) - centre + 0.5) * shrink);
    const double weight = work.filter == Filter::Bicubic
                              ? cubic(distance, work.antialias ? -0.5 : -0.75)
                              : std::max(1 - distance, 0.0);
    weights[std::clamp(pixel, start, end - 1) - start] += weight;
    total += weight;
  }
  for (int64_t tap = 0; tap < end - start; ++tap) {
    weights[tap] /= total;
  }
  return {start, end - start};
}

}  // namespace

int64_t Taps::bound(const Work& work, Axis axis) {
  const Scaling line(work, axis);
  return work.blends() ? std::min(static_cast<int64_t>(2 * line.reach) + 2, line.from) : 1;
}

Taps::Taps(const Work& work, Axis axis, int64_t first, int64_t last) : runs_(last - first) {
  const Scaling line(work, axis);
  const int64_t room = bound(work, axis);
  const int64_t origin = first + (axis == Axis::Down ? work.window.top : work.window.left);
  weights_.resize(size() * room, work.blends() ? 0 : 1);
  low_ = line.from;
  // Pillow finds each centre by adding to the one before, and so lets the rounding errors add up.
  double centre = line.scale / 2;
  for (int64_t i = 0; work.filter == Filter::PillowNearest && i < origin; ++i) {
    centre += line.scale;
  }
  for (int64_t i = 0; i < size(); ++i, centre += line.scale) {
    Run& run = runs_[i] = {0, 1, i * room};
    if (work.blends()) {
      std::tie(run.start, run.count) = weigh(work, line, origin + i, &weights_[run.offset]);
    } else {
      const bool is_torchs = work.filter == Filter::TorchNearest;
      run.start = std::min(line.from - 1, is_torchs ? torch_nearest(work, line, origin + i)
                                                    : static_cast<int64_t>(centre));
    }
    // A tap with no weight would still spread a NaN or an infinity.
    for (; run.count > 1 && weights_[run.offset] == 0; --run.count) {
      ++run.start;
      ++run.offset;
    }
    while (run.count > 1 && weights_[run.offset + run.count - 1] == 0) {
      --run.count;
    }
    most_ = std::max(most_, run.count);
    low_ = std::min(low_, run.start);
    high_ = std::max(high_, run.start + run.count);
  }
  if (axis == Axis::Across && work.flip) {
    std::ranges::reverse(runs_);
  }
}

}  // namespace tde::image
