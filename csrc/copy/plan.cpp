#include "copy/plan.h"

#include <c10/util/accumulate.h>

#include <memory>

namespace tde::copy {
namespace {

constexpr int64_t kTileBytes = int64_t{16} << 10;
/// Rows shorter than this are packed together first, so that one kernel call converts many.
constexpr int64_t kShortRow = 16;

/// A transpose that moves this much would not leave its target in the caches anyway.
constexpr int64_t kStreamedTraffic = int64_t{32} << 20;
/// Shorter runs hold too few whole lines to gain from streaming.
constexpr int64_t kStreamedRun = 4 * kCacheLine;

template <int64_t Size>
struct alignas(kCacheLine) Buffer {
  std::array<std::byte, Size> bytes;
};

}  // namespace

Plan::Plan(IntArrayRef shape, const Target& to, const Input& from)
    : element_(from.element),
      from_size_(size_of(from.element.type)),
      to_size_(size_of(to.type)),
      traffic_(c10::multiply_integers(shape) * (from_size_ + to_size_)),
      conversion_(from.element, to.type, to.through_double),
      packed_(is_packed(element_)),
      move_only_(conversion_.is_identity() && !packed_ && !to.affine),
      tiling_(shape, to, from, kTileBytes / std::max(from_size_, to_size_)) {
  const Extent tile = tiling_.tile();
  if (to.affine) {
    const Steps k = tiling_.k();
    normalisation_.emplace(from.element, to.type, *to.affine.coefficients,
                           /*varies=*/k.column != 0);
    wraps_rows_ = k.row == 0 && (k.column == 0 || tile.columns == to.affine.coefficients->count());
  }
  const auto needs_buffer = [&](Steps steps, int64_t size) {
    const bool gaps = tile.rows > 1 && steps.row != tile.columns * size;
    return tile.columns > 1 && (steps.column != size || (gaps && tile.columns < kShortRow));
  };
  gathers_ = needs_buffer(tiling_.from(), from_size_);
  if (normalisation_ && gathers_ && tile.columns >= kShortRow &&
      normalisation_->read_in_place(tiling_.from().column)) {
    gathers_ = false;
    wraps_rows_ = false;
  }
  scatters_ = needs_buffer(tiling_.to(), to_size_);
  if (tiling_.is_wide_transpose()) {
    if (kernels().stream != nullptr && traffic_ >= kStreamedTraffic &&
        tile.columns * to_size_ >= kStreamedRun) {
      streamer_ = &kernels();
    }
    const Steps steps =
        streamer_ != nullptr ? Steps{tile.columns * to_size_, to_size_} : tiling_.to();
    out_ = Mover(to_size_, tile, steps, {to_size_, tiling_.staging_pitch()});
    return;
  }
  if (move_only_) {
    in_ = Mover(from_size_, tile, tiling_.to(), tiling_.from());
    return;
  }
  if (gathers_) {
    in_ = Mover(from_size_, tile, {tile.columns * from_size_, from_size_}, tiling_.from());
  }
  if (scatters_) {
    out_ = Mover(to_size_, tile, tiling_.to(), {tile.columns * to_size_, to_size_});
  }
}

Plan::Rows Plan::gather(const std::byte* from, int64_t offset, Extent extent,
                        std::byte* buffer) const {
  if (packed_) {
    unpack(buffer, from, offset, tiling_.from(), extent, element_);
    return {buffer, extent.columns};
  }
  if (gathers_) {
    in_(buffer, from + offset, extent);
    return {buffer, in_.to.row};
  }
  return {from + offset, tiling_.from().row};
}

void Plan::convert(std::byte* to, int64_t to_step, Rows from, Extent extent, int64_t k) const {
  if (from.step == extent.columns * from_size_ && to_step == extent.columns * to_size_ &&
      wraps_rows_) {
    extent = {1, extent.rows * extent.columns};
  }
  for (int64_t row = 0; row < extent.rows; ++row) {
    std::byte* out = to + row * to_step;
    const std::byte* in = from.data + row * from.step;
    normalisation_ ? (*normalisation_)(out, in, extent.columns, k + row * tiling_.k().row)
                   : conversion_(out, in, extent.columns);
  }
}

void Plan::stream_out(std::byte* to, const std::byte* staged, Extent extent) const {
  constexpr int64_t kRowsAhead = 8;
  constexpr int64_t kStripBytes = 16;  // Of each column: what the transposing kernels take at once.
  Buffer<kStripBytes * kMostStagedColumns> strip;
  const int64_t strip_rows = kStripBytes / to_size_;
  const int64_t step = tiling_.to().row;
  const int64_t bytes = extent.columns * to_size_;
  for (int64_t first = 0; first < extent.rows; first += strip_rows) {
    const int64_t rows = std::min(strip_rows, extent.rows - first);
    out_(strip.bytes.data(), staged + first * to_size_, {rows, extent.columns});
    for (int64_t row = first; row < first + rows; ++row) {
      if (row + kRowsAhead < extent.rows) {  // A line that is written in part must still be read.
        for (const std::byte* end :
             {to + (row + kRowsAhead) * step, to + (row + kRowsAhead) * step + bytes}) {
          if (reinterpret_cast<uintptr_t>(end) % kCacheLine != 0) {
            __builtin_prefetch(end, 1);
          }
        }
      }
      streamer_->stream(to + row * step, strip.bytes.data() + (row - first) * out_.to.row, bytes);
    }
  }
  streamer_->finish_streaming();
}

void Plan::run_wide_transpose(std::byte* to, const std::byte* from, int64_t first,
                              int64_t last) const {
  constexpr int64_t kColumnsAhead = 4;
  // Too much for a small thread's stack.
  const auto staging = std::make_unique_for_overwrite<Buffer<kStagingBytes>>();
  auto& staged = staging->bytes;
  const int64_t step = tiling_.from().column;
  tiling_.for_each(
      first, last, [&](int64_t to_offset, int64_t from_offset, Extent extent, int64_t /*k*/) {
        for (int64_t column = 0; column < extent.columns; ++column) {
          const std::byte* run = from + from_offset + column * step;
          if (column + kColumnsAhead < extent.columns) {
            for (int64_t byte = 0; byte < extent.rows * from_size_ + kCacheLine - 1;
                 byte += kCacheLine) {
              __builtin_prefetch(run + kColumnsAhead * step + byte);
            }
          }
          conversion_(staged.data() + column * tiling_.staging_pitch(), run, extent.rows);
        }
        streamer_ != nullptr ? stream_out(to + to_offset, staged.data(), extent)
                             : out_(to + to_offset, staged.data(), extent);
      });
}

void Plan::run(std::byte* to, const std::byte* from, int64_t first, int64_t last) const {
  if (tiling_.is_wide_transpose()) {
    run_wide_transpose(to, from, first, last);
    return;
  }
  if (move_only_) {
    tiling_.for_each(first, last,
                     [&](int64_t to_offset, int64_t from_offset, Extent extent, int64_t /*k*/) {
                       in_(to + to_offset, from + from_offset, extent);
                     });
    return;
  }
  Buffer<kTileBytes> gathered;
  Buffer<kTileBytes> converted;
  tiling_.for_each(
      first, last, [&](int64_t to_offset, int64_t from_offset, Extent extent, int64_t k) {
        if (conversion_.is_identity() && !normalisation_ && !scatters_ && extent.rows == 1) {
          unpack(to + to_offset, from, from_offset, tiling_.from(), extent, element_);
          return;
        }
        const Rows rows = gather(from, from_offset, extent, gathered.bytes.data());
        if (scatters_) {
          convert(converted.bytes.data(), out_.from.row, rows, extent, k);
          out_(to + to_offset, converted.bytes.data(), extent);
        } else {
          convert(to + to_offset, tiling_.to().row, rows, extent, k);
        }
      });
}

void Plan::read(const std::byte* from, int64_t first, int64_t last,
                c10::function_ref<void(const std::byte*, int64_t)> consume) const {
  Buffer<kTileBytes> gathered;
  Buffer<kTileBytes> converted;
  const int64_t packed_row = tiling_.tile().columns * from_size_;
  const Mover pack(from_size_, tiling_.tile(), {packed_row, from_size_}, tiling_.from());
  tiling_.for_each(first, last,
                   [&](int64_t /*to_offset*/, int64_t offset, Extent extent, int64_t k) {
                     Rows rows{from + offset, tiling_.from().row};
                     if (!move_only_) {
                       rows = gather(from, offset, extent, gathered.bytes.data());
                       convert(converted.bytes.data(), extent.columns * to_size_, rows, extent, k);
                       rows = {converted.bytes.data(), extent.columns * to_size_};
                     } else if (gathers_) {
                       pack(gathered.bytes.data(), rows.data, extent);
                       rows = {gathered.bytes.data(), packed_row};
                     }
                     if (rows.step == extent.columns * to_size_) {
                       extent = {1, extent.rows * extent.columns};
                     }
                     for (int64_t row = 0; row < extent.rows; ++row) {
                       consume(rows.data + row * rows.step, extent.columns);
                     }
                   });
}

}  // namespace tde::copy
