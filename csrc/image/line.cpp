#include "image/line.h"

namespace tde::image {

void Line::add(const Run& run) {
  if (run.count > 0) {
    runs_.push_back(run);
    size_ += run.count;
  }
}

void Line::add_part_of(const Line& other, int64_t first, int64_t count) {
  for (const Run& run : other.runs_) {
    const int64_t skipped = std::max<int64_t>(first, 0);
    add({run.start + skipped * run.step, std::min(run.count, first + count) - skipped, run.step});
    first -= run.count;
  }
}

void Line::crop(int64_t first, int64_t count) {
  Line part;
  part.add_part_of(*this, first, count);
  *this = std::move(part);
}

void Line::pad(int64_t before, int64_t after, Border border) {
  Line padded;
  if (border == Border::Constant || border == Border::Edge) {
    const bool repeats = border == Border::Edge;
    padded.add({repeats ? runs_.front().start : -1, before, 0});
    padded.add_part_of(*this, 0, size_);
    padded.add({repeats ? runs_.back().last() : -1, after, 0});
  } else {
    const int64_t unrepeated = border == Border::Reflect ? 1 : 0;
    Line mirrored = *this;
    mirrored.flip();
    padded.add_part_of(mirrored, size_ - unrepeated - before, before);
    padded.add_part_of(*this, 0, size_);
    padded.add_part_of(mirrored, unrepeated, after);
  }
  *this = std::move(padded);
}

void Line::flip() {
  std::ranges::reverse(runs_);
  for (Run& run : runs_) {
    run = {run.last(), run.count, -run.step};
  }
}

std::pair<int64_t, int64_t> Line::tighten() {
  int64_t low = std::numeric_limits<int64_t>::max();
  int64_t high = 0;
  for (const Run& run : runs_) {
    if (!run.is_fill()) {
      low = std::min({low, run.start, run.last()});
      high = std::max({high, run.start, run.last()});
    }
  }
  low = std::min(low, high);
  for (Run& run : runs_) {
    run.start -= run.is_fill() ? 0 : low;
  }
  return {low, high - low + 1};
}

}  // namespace tde::image
