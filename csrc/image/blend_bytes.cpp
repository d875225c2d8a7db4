// Resizes uint8 in two passes, one for each axis, and rounds to bytes in between.
//
// The kernels see a row as bytes from its lowest address on, in which a pixel takes `pitch` bytes.
// Rows of 3 or 4 channels that lie otherwise are first gathered into such pixels, and any other
// image is taken a channel at a time, as planes with a pitch of 1.
//
// If the width comes first, the rows that have had their pass wait in a ring for the second one. If
// the height does, a few rows at a time go through both.
#include <bit>
#include <memory>

#include "copy/plan.h"
#include "image/kernels.h"
#include "image/strip.h"

namespace tde::image {
namespace {

constexpr int64_t round_up(int64_t value, int64_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

/// Rows of scratch, which start at cache lines.
class Scratch {
 public:
  Scratch() = default;
  Scratch(int64_t rows, int64_t bytes)
      : step_(round_up(bytes, sizeof(Line))),
        lines_(std::make_unique_for_overwrite<Line[]>(  // NOLINT(*-c-arrays)
            rows * (step_ / sizeof(Line)))) {}

  [[nodiscard]] int64_t step() const { return step_; }
  std::byte* operator[](int64_t row) const {
    return reinterpret_cast<std::byte*>(lines_.get()) + row * step_;
  }

 private:
  struct alignas(64) Line {
    std::array<std::byte, 64> bytes;
  };

  int64_t step_ = 0;
  std::unique_ptr<Line[]> lines_;  // NOLINT(*-c-arrays)
};

void split_weight(int32_t weight, int16_t* weights, int64_t tap, int64_t group) {
  int16_t* const low = weights + place_of_low_half(tap, group);
  low[0] = static_cast<int16_t>(weight);
  low[group] = static_cast<int16_t>((weight - low[0]) >> 16);
}

class ByteBlender {
 public:
  explicit ByteBlender(const Strip& strip)
      : strip_(strip),
        source_(strip.source),
        down_rows_(round_up(strip.down.most(), 2)),
        down_weights_(2 * down_rows_.size()) {
    const int64_t stride = std::abs(source_.pixel_stride);
    const int64_t channels = source_.channels;
    const bool has_pixels = (stride == 3 || stride == 4) && channels <= stride &&
                            (channels == 1 || std::abs(source_.channel_stride) == 1);
    across_.pitch = has_pixels ? stride : channels == 3 || channels == 4 ? channels : 1;
    planes_ = across_.pitch == 1 ? channels : 1;
    const int64_t last_channel = channels / planes_ - 1;
    const bool is_in_place = has_pixels || (across_.pitch == 1 && stride == 1);
    const bool is_mirrored = is_in_place && source_.pixel_stride < 0;
    first_channel_ = is_in_place && source_.channel_stride < 0 ? last_channel : 0;
    row_start_ = (is_mirrored ? (source_.width - 1) * source_.pixel_stride : 0) - first_channel_;
    row_bytes_ = (source_.width - 1) * across_.pitch + last_channel + 1;
    if (!is_in_place) {
      gathering_.emplace(
          IntArrayRef{source_.width, last_channel + 1},
          Target{nullptr, {across_.pitch, 1}, ScalarType::Byte},
          Input{source_.data, {source_.pixel_stride, source_.channel_stride}, source_.element});
    }
    plan_across(is_mirrored);

    lines_ = Scratch(kRowsAtOnce, row_bytes_ + across_.reach());
    if (!strip.work.height_first || gathering_) {
      const int64_t alive = Taps::bound(strip.work, Axis::Down) + kRowsAtOnce;
      ring_rows_ = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(alive)));
      ring_ = Scratch(planes_ * ring_rows_, strip.work.height_first ? row_bytes_ : result_bytes());
    }
  }

  void run() {
    const int64_t height = round_up(kBandBytes / (result_bytes() * planes_) + 1, kRowsAtOnce);
    const Scratch band(planes_ * height, result_bytes());
    const std::array<int64_t, 3> strides{
        band.step(), across_.pixel_size(),
        across_.pitch == 1 ? height * band.step() : (first_channel_ > 0 ? -1 : 1)};
    ring_end_ = strip_.down.low();
    for (int64_t top = 0; top < strip_.down.size(); top += height) {
      const int64_t count = std::min(height, strip_.down.size() - top);
      const int64_t ring_end = ring_end_;
      for (plane_ = 0; plane_ < planes_; ++plane_) {
        ring_end_ = ring_end;
        for (int64_t row = 0; row < count; row += kRowsAtOnce) {
          finish_rows(top + row, std::min(count - row, kRowsAtOnce), band, plane_ * height + row);
        }
      }
      strip_.deliver(top, count, {band[0] + first_channel_, strides, source_.element});
    }
  }

 private:
  [[nodiscard]] int64_t result_bytes() const { return across_.count * across_.pixel_size(); }

  void plan_across(bool is_mirrored) {
    const Taps& taps = strip_.across;
    across_.count = round_up(taps.size(), kPixelsAtOnce);
    across_.taps = round_up(taps.most(), across_.group());
    across_starts_.resize(across_.count);
    across_weights_.resize(2 * across_.count * across_.taps);
    for (int64_t x = 0; x < taps.size(); ++x) {
      const int64_t count = taps.count(x);
      across_starts_[x] = across_.pitch * (is_mirrored ? taps.high() - taps.start(x) - count
                                                       : taps.start(x) - taps.low());
      for (int64_t tap = 0; tap < count; ++tap) {
        split_weight(taps.fixed_weight(x, tap), &across_weights_[2 * x * across_.taps],
                     is_mirrored ? count - 1 - tap : tap, across_.group());
      }
    }
    across_.starts = across_starts_.data();
    across_.weights = across_weights_.data();
  }

  /// Writes `count` rows of the result, from `first` on, to `band`, from its row `place` on.
  void finish_rows(int64_t first, int64_t count, const Scratch& band, int64_t place) {
    if (!strip_.work.height_first) {
      for (int64_t i = 0; i < count; ++i) {
        blend_down(first + i, band[place + i], std::max<int64_t>(result_bytes(), 32));
      }
      return;
    }
    RowGroup group{};
    for (int64_t i = 0; i < kRowsAtOnce; ++i) {
      if (i < count) {
        blend_down(first + i, lines_[i], row_bytes_);
      }
      group.from[i] = lines_[std::min(i, count - 1)];
      group.to[i] = band[place + i];
    }
    kernels_.across(group, across_);
  }

  void blend_down(int64_t row, std::byte* to, int64_t bytes) {
    const Taps& taps = strip_.down;
    const int64_t count = taps.count(row);
    const int64_t end = taps.start(row) + count;
    while (ring_rows_ > 0 && ring_end_ < end) {
      extend_ring();
    }
    for (int64_t tap = 0; tap < round_up(count, 2); ++tap) {
      const int64_t y = std::min(taps.start(row) + tap, end - 1);
      down_rows_[tap] = ring_rows_ > 0 ? in_ring(y) : in_source(y);
      split_weight(tap < count ? taps.fixed_weight(row, tap) : 0, down_weights_.data(), tap, 2);
    }
    const int64_t next = std::min(row + 1, taps.size() - 1);
    const int64_t next_end = taps.start(next) + taps.count(next);
    const int64_t unread = std::max(end, taps.start(next));
    kernels_.down(to, bytes,
                  {.rows = down_rows_.data(),
                   .weights = down_weights_.data(),
                   .taps = count,
                   .later = in_source(std::min(unread, next_end - 1)),
                   .later_rows = ring_rows_ > 0 ? 0 : next_end - unread,
                   .later_step = source_.row_stride});
  }

  void extend_ring() {
    if (strip_.work.height_first) {
      gather(ring_end_, in_ring(ring_end_));
      ++ring_end_;
      return;
    }
    RowGroup group{.to = {}, .from = {}, .later = kRowsAtOnce * source_.row_stride};
    for (int64_t i = 0; i < kRowsAtOnce; ++i, ++ring_end_) {
      const int64_t y = std::min(ring_end_, strip_.down.high() - 1);
      group.from[i] = can_be_overread(y) ? in_source(y) : gather(y, lines_[i]);
      group.to[i] = in_ring(ring_end_);
    }
    kernels_.across(group, across_);
  }

  /// The pass across reads a little past a row. That is safe if the next row in memory is farther.
  [[nodiscard]] bool can_be_overread(int64_t y) const {
    const int64_t distance = std::abs(source_.row_stride);
    const int64_t next = source_.row_stride < 0 ? y - 1 : y + 1;
    return !gathering_ && distance >= across_.reach() && next >= 0 && next < source_.height &&
           source_.row(next) == source_.row(y) + distance;
  }

  const std::byte* gather(int64_t y, std::byte* to) const {
    if (gathering_) {
      gathering_->run(to, in_source(y), 0, gathering_->tiles());
    } else {
      std::memcpy(to, in_source(y), row_bytes_);
    }
    return to;
  }

  [[nodiscard]] const std::byte* in_source(int64_t y) const {
    return source_.row(y) + row_start_ + plane_ * source_.channel_stride;
  }
  [[nodiscard]] std::byte* in_ring(int64_t y) const {
    return ring_[plane_ * ring_rows_ + (y & (ring_rows_ - 1))];
  }

  const Strip& strip_;
  const Pixels& source_;
  const Kernels& kernels_ = kernels();
  std::optional<copy::Plan> gathering_;  ///< For rows that the kernels cannot read where they lie.
  int64_t planes_;
  int64_t plane_ = 0;
  int64_t first_channel_;  ///< Its place among the bytes of a pixel.
  int64_t row_start_;      ///< The bytes from a row's first value to where the kernels start.
  int64_t row_bytes_;

  std::vector<const std::byte*> down_rows_;
  std::vector<int16_t> down_weights_;
  std::vector<int64_t> across_starts_;
  std::vector<int16_t> across_weights_;
  AcrossPass across_{};

  Scratch lines_;  ///< For rows that are about to have the pass across.
  Scratch ring_;
  int64_t ring_rows_ = 0;  ///< For each plane. It is a power of two, or 0 if there is no ring.
  int64_t ring_end_ = 0;   ///< The first row of the source that has not entered the ring.
};

}  // namespace

void blend_bytes(const Strip& strip) {
  ByteBlender(strip).run();
}

}  // namespace tde::image
