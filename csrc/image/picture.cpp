#include "image/picture.h"

#include "image/kernels.h"
#include "image/resizing.h"
#include "image/rotation.h"

namespace tde::image {
namespace {

/// Some pixels of a row. Steps are in bytes.
struct PixelRun {
  const std::byte* first;
  int64_t count;
  int64_t step;
  int64_t channel_step;

  [[nodiscard]] uint8_t level(int64_t i, int64_t channel) const {
    return load<uint8_t>(first + i * step + channel * channel_step);
  }
};

/// `Pitch` is 3 or 4.
template <int Pitch>
void move_colours(std::byte* to, const PixelRun run) {
  const auto by_bytes = [&](int64_t i) {
    for (int channel = 0; channel < Pitch; ++channel) {
      store(to + i * Pitch + channel, run.level(i, std::min(channel, 2)));
    }
  };
  int64_t i = 0;
  // A pixel between two others can be read and written as four bytes.
  if (run.channel_step == 1 && (std::abs(run.step) == 3 || std::abs(run.step) == 4)) {
    by_bytes(i++);
#pragma GCC unroll 4
    for (; i < run.count - 1; ++i) {
      store(to + i * Pitch, load<Colour>(run.first + i * run.step));
    }
  }
  for (; i < run.count; ++i) {
    by_bytes(i);
  }
}

}  // namespace

Picture::Picture(const Pixels& source, bool has_fourth_byte)
    : source_(source),
      has_fourth_byte_(has_fourth_byte),
      rows_(source.height),
      columns_(source.width) {}

Picture::Canvas Picture::new_canvas(int64_t pixels) {
  return std::make_unique_for_overwrite<Colour[]>(pixels);  // NOLINT(*-c-arrays)
}

void Picture::adopt(Canvas canvas, int64_t height, int64_t width, int64_t pitch) {
  canvas_ = std::move(canvas);
  has_fourth_byte_ = pitch == 4;
  source_ = {.data = reinterpret_cast<const std::byte*>(canvas_.get()),
             .height = height,
             .width = width,
             .channels = std::min<int64_t>(pitch, 3),
             .row_stride = width * pitch,
             .pixel_stride = pitch,
             .channel_stride = pitch == 1 ? 0 : 1,
             .element = {ScalarType::Byte}};
}

void Picture::finish_resizing() {
  if (!resize_) {
    return;
  }
  const auto [top, height] = rows_.tighten();
  const auto [left, width] = columns_.tighten();
  Work work{.source = source_,
            .height = resize_->height,
            .width = resize_->width,
            .window = {top, left, height, width},
            .flip = false,
            .filter = resize_->filter,
            .antialias = true,
            .height_first = resize_->height_first};
  // The fourth byte is blended in any case, and whole rows are then copied as they are.
  const int64_t pitch = work.source.channels += has_fourth_byte_ && work.blends() ? 1 : 0;
  Canvas canvas = new_canvas(height * width);
  const std::array<int64_t, 3> strides{width * pitch, pitch, 1};
  const std::shared_ptr<const copy::Computed> resized = computed(work);
  resized->write({reinterpret_cast<std::byte*>(canvas.get()), strides, ScalarType::Byte}, 0,
                 resized->parts());
  adopt(std::move(canvas), height, width, pitch);
  resize_.reset();
}

template <class Write>
void Picture::for_each_run(Write write) const {
  const auto* const fill = reinterpret_cast<const std::byte*>(&fill_);
  if (rows_.is_plain() && columns_.is_plain() && source_.lines == nullptr &&
      source_.row_stride == source_.width * source_.pixel_stride &&
      columns_.size() == source_.width) {
    write(0, PixelRun{source_.row(rows_.runs()[0].start), rows_.size() * source_.width,
                      source_.pixel_stride, source_.channel_stride});
    return;
  }
  int64_t place = 0;
  for (const Line::Run rows : rows_.runs()) {
    for (int64_t i = 0; i < rows.count; ++i) {
      const std::byte* const row =
          rows.is_fill() ? nullptr : source_.row(rows.start + i * rows.step);
      for (const Line::Run columns : columns_.runs()) {
        write(place, row == nullptr || columns.is_fill()
                         ? PixelRun{fill, columns.count, 0, 1}
                         : PixelRun{row + columns.start * source_.pixel_stride, columns.count,
                                    columns.step * source_.pixel_stride, source_.channel_stride});
        place += columns.count;
      }
    }
  }
}

void Picture::write_bytes(std::byte* to, int64_t pitch) const {
  for_each_run([&](int64_t place, const PixelRun run) {
    std::byte* const first = to + place * pitch;
    if (run.step == pitch && (pitch == 1 || run.channel_step == 1) &&
        (pitch != 4 || has_fourth_byte_)) {
      std::memcpy(first, run.first, run.count * pitch);
    } else if (pitch > 1) {
      (pitch == 3 ? move_colours<3> : move_colours<4>)(first, run);
    } else {
      for (int64_t i = 0; i < run.count; ++i) {
        store(first + i, run.level(i, 0));
      }
    }
  });
}

template <class Word, int Channels>
void Picture::write_levels(const Destination& to) const {
  const auto* const levels = reinterpret_cast<const Word*>(to.levels);
  const auto write = [&](auto pixel_step, int64_t channel_step) {
    for_each_run([=, data = reinterpret_cast<Word*>(to.data)](int64_t place, const PixelRun run) {
      Word* const first = data + place * pixel_step;
#pragma GCC unroll 4
      for (int64_t i = 0; i < run.count; ++i) {
        std::array<Word, Channels> values{};
        for (int channel = 0; channel < Channels; ++channel) {
          values[channel] = levels[channel * kLevels + run.level(i, channel)];
        }
        for (int channel = 0; channel < Channels; ++channel) {
          first[i * pixel_step + channel * channel_step] = values[channel];
        }
      }
    });
  };
  to.is_planar ? write(std::integral_constant<int64_t, 1>(), rows_.size() * columns_.size())
               : write(std::integral_constant<int64_t, Channels>(), 1);
}

void Picture::write(const Destination& to) {
  finish_resizing();
  if (to.levels == nullptr) {
    write_bytes(to.data, to.channels);
    return;
  }
  visit_word(to.element_size, [&]<class Word>(Word) {
    to.channels == 1 ? write_levels<Word, 1>(to) : write_levels<Word, 3>(to);
  });
}

Colour* Picture::settle() {
  finish_resizing();
  const int64_t height = rows_.size();
  const int64_t width = columns_.size();
  const bool is_settled = source_.data == reinterpret_cast<std::byte*>(canvas_.get()) &&
                          has_fourth_byte_ && source_.row_stride == width * 4 &&
                          source_.height == height && rows_.is_plain() && columns_.is_plain();
  if (!is_settled) {
    Canvas canvas = new_canvas(height * width);
    write_bytes(reinterpret_cast<std::byte*>(canvas.get()), 4);
    adopt(std::move(canvas), height, width, 4);
    rows_ = Line(height);
    columns_ = Line(width);
  }
  return canvas_.get();
}

void Picture::apply(const Edit& edit) {
  std::visit([&](const auto& each) { apply_one(each); }, edit);
}

void Picture::apply_one(const Crop& edit) {
  rows_.crop(edit.part.top, edit.part.height);
  columns_.crop(edit.part.left, edit.part.width);
}

void Picture::apply_one(const Pad& edit) {
  if (edit.border == Border::Constant) {
    if (edit.fill != fill_ && (rows_.has_fill() || columns_.has_fill())) {
      settle();
    }
    fill_ = edit.fill;
  }
  rows_.pad(edit.top, edit.bottom, edit.border);
  columns_.pad(edit.left, edit.right, edit.border);
}

void Picture::apply_one(const Flip& edit) {
  (edit.axis == Axis::Down ? rows_ : columns_).flip();
}

void Picture::apply_one(const Resize& edit) {
  finish_resizing();
  if (!rows_.is_plain() || !columns_.is_plain()) {
    settle();
  }
  source_ = source_.crop(
      {rows_.runs()[0].start, columns_.runs()[0].start, rows_.size(), columns_.size()});
  resize_ = edit;
  rows_ = Line(edit.height);
  columns_ = Line(edit.width);
}

void Picture::apply_one(const Rotate& edit) {
  const Colour* const pixels = settle();
  Canvas canvas = new_canvas(edit.height * edit.width);
  rotate(canvas.get(), edit, pixels, source_.height, source_.width);
  adopt(std::move(canvas), edit.height, edit.width, 4);
  rows_ = Line(edit.height);
  columns_ = Line(edit.width);
}

void Picture::apply_one(const Recolour& edit) {
  Colour* const pixels = settle();
  const int64_t count = source_.height * source_.width;
  if (edit.tone == Tone::Hue) {
    kernels().turn_hues(pixels, count, static_cast<int32_t>(edit.amount));
  } else if (edit.tone == Tone::Saturation) {
    kernels().saturate(pixels, count, edit.amount);
  } else {
    const int64_t sum = edit.tone == Tone::Contrast ? kernels().sum_greys(pixels, count) : 0;
    // NOLINTNEXTLINE(bugprone-incorrect-roundings): Pillow rounds in this way.
    kernels().stretch(pixels, count, static_cast<int32_t>(double(sum) / double(count) + 0.5),
                      edit.amount);
  }
}

}  // namespace tde::image
