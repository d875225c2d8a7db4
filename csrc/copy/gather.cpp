#include "copy/gather.h"

#include <c10/util/accumulate.h>

#include "copy/engine.h"

namespace tde::copy {
namespace {

/// Short rows are brought together in a buffer of this size, and converted there in one go.
constexpr int64_t kGatheredBytes = int64_t{16} << 10;
constexpr int64_t kLongestShortRow = 512;

struct Picks {
  const std::byte* data;
  int64_t stride;
  const int64_t* rows;
  int64_t count;

  [[nodiscard]] const std::byte* at(int64_t i) const { return data + rows[i] * stride; }

  /// Calls `visit(i, row)` for each i in [first, last), where each row is a run of `bytes`.
  template <class Visitor>
  [[gnu::always_inline]] void for_each(int64_t first, int64_t last, int64_t bytes,
                                       Visitor visit) const {
    const int64_t ahead = bytes <= 2 * kCacheLine ? 16 : bytes <= kLongestShortRow ? 6 : 1;
    for (int64_t i = first; i < std::min(first + ahead, last); ++i) {
      prefetch_run(at(i), bytes);
    }
    for (int64_t i = first; i < last; ++i) {
      if (i + ahead < last) {
        prefetch_run(at(i + ahead), bytes);
      }
      visit(i, at(i));
    }
  }
};

/// Writes short rows of `bytes` each one after another, as they are.
void join_rows(std::byte* out, const Picks picks, int64_t first, int64_t last, int64_t bytes) {
  // A call to memcpy would cost more than the row, so it is moved in pieces of a fixed size, of
  // which the last may overlap the one before.
  const auto in_pieces = [=]<size_t Size>(std::array<std::byte, Size> piece) {
    using Piece = decltype(piece);
    const int64_t tail = bytes - int64_t{Size};
    if (tail == 0) {
      for (int64_t i = first; i < last; ++i) {
        store(out + (i - first) * Size, load<Piece>(picks.at(i)));
      }
      return;
    }
    picks.for_each(first, last, bytes, [=](int64_t i, const std::byte* row) {
      std::byte* const place = out + (i - first) * bytes;
      for (int64_t at = 0; at < tail; at += Size) {
        store(place + at, load<Piece>(row + at));
        asm volatile("");  // Otherwise the compiler turns the loop back into that call.
      }
      store(place + tail, load<Piece>(row + tail));
    });
  };
  bytes > 32    ? in_pieces(std::array<std::byte, 32>{})
  : bytes >= 16 ? in_pieces(std::array<std::byte, 16>{})
  : bytes >= 8  ? in_pieces(std::array<std::byte, 8>{})
  : bytes >= 4  ? in_pieces(std::array<std::byte, 4>{})
  : bytes >= 2  ? in_pieces(std::array<std::byte, 2>{})
                : in_pieces(std::array<std::byte, 1>{});
}

/// For rows that are each one short run of `bytes`.
void gather_short(IntArrayRef shape, const Target& to, const Input& from, const Picks& picks,
                  int64_t bytes, int64_t first, int64_t last) {
  if (!to.affine && from.element == Element{to.type} && to.type != c10::kBool &&
      is_row_major(shape, to.strides, size_of(to.type))) {
    return join_rows(to.data + first * bytes, picks, first, last, bytes);
  }
  alignas(kCacheLine) std::array<std::byte, kGatheredBytes> buffer;
  Dims band(shape);
  Dims strides(from.strides);
  strides[0] = bytes;
  for (Target place = to; first < last; first += band[0]) {
    band[0] = std::min(last - first, kGatheredBytes / bytes);
    join_rows(buffer.data(), picks, first, first + band[0], bytes);
    place.data = to.data + first * to.strides[0];
    copy(band, place, {buffer.data(), strides, from.element}, nullptr);
  }
}

}  // namespace

void gather(IntArrayRef shape, const Target& to, const Input& from, const int64_t* rows,
            Runner runner) {
  if (is_empty(shape)) {
    return;
  }
  const Picks picks{from.data, from.strides[0], rows, shape[0]};
  const IntArrayRef row_shape = shape.slice(1);
  const int64_t values = c10::multiply_integers(row_shape);
  const int64_t size = size_of(from.element.type);
  const int64_t bytes = values * size;
  const int64_t traffic = traffic_of_picks(picks.count, bytes + values * size_of(to.type));
  const bool is_run =
      !is_packed(from.element) && is_row_major(row_shape, from.strides.slice(1), size);
  if (is_run && bytes <= kLongestShortRow) {
    return schedule(picks.count, traffic, runner, [&](int64_t first, int64_t last) {
      gather_short(shape, to, from, picks, bytes, first, last);
    });
  }
  const Target row{to.data, to.strides.slice(1), to.type, to.through_double,
                   to.affine.part(int64_t{0})};
  if (is_run && bytes < kLargeTraffic && !to.affine &&
      is_row_major(row_shape, row.strides, size_of(to.type))) {
    const Conversion conversion(from.element, to.type, to.through_double);
    return schedule(picks.count, traffic, runner, [&](int64_t first, int64_t last) {
      picks.for_each(first, last, bytes, [&](int64_t i, const std::byte* source) {
        conversion(to.data + i * to.strides[0], source, values);
      });
    });
  }
  const Plan plan(row_shape, row, {from.data, from.strides.slice(1), from.element});
  const int64_t tiles = plan.tiles();
  schedule(picks.count * tiles, traffic, runner, [&](int64_t first, int64_t last) {
    picks.for_each(first / tiles, (last - 1) / tiles + 1, is_run ? bytes : size,
                   [&](int64_t i, const std::byte* source) {
                     plan.run(to.data + i * to.strides[0], source,
                              std::max<int64_t>(first - i * tiles, 0),
                              std::min(last - i * tiles, tiles));
                   });
  });
}

}  // namespace tde::copy
