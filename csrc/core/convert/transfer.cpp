#include "core/convert/transfer.h"

#include "copy/engine.h"

namespace tde {
namespace {

constexpr int64_t kBandBytes = int64_t{32} << 10;

void transfer_parts(const Parts& parts, const Target& to, copy::Runner runner) {
  // Into a row-major target, a table's columns take turns on a band of rows that stays in cache.
  const bool in_bands = parts.is_table() && std::abs(to.strides[0]) > std::abs(to.strides[1]);
  const int64_t band =
      in_bands ? std::max<int64_t>(256, kBandBytes / std::abs(to.strides[0])) : kMaxBytes;
  const int64_t column_step = parts.is_table() ? to.strides[1] : 0;
  Target place = to;
  copy::Batch batch;
  for (int64_t chunk = 0, row = 0; chunk < parts.chunks(); row += parts.rows(chunk++)) {
    const int64_t rows = parts.rows(chunk);
    for (int64_t first = 0; first < rows; first += band) {
      for (int64_t group = 0; group < parts.groups(); ++group) {
        const int64_t column = parts.first_column(group);
        const Block block = parts.group_block(chunk, group, first, std::min(band, rows - first));
        place.strides = to.strides.slice(0, block.shape.size());
        place.data = to.data + (row + first) * to.strides[0] + column * column_step;
        place.affine = to.affine.part(row + first, /*kept=*/1);
        if (parts.is_table() && to.affine.axis == 1) {  // A block of one column has no such axis.
          place.affine = to.affine.part({0, column}, /*kept=*/block.ndim() == 2 ? 2 : 0);
        }
        batch.add_unless_short(block.shape, place, block.input());
        if (batch.full()) {
          batch.run(runner);
        }
      }
    }
  }
  batch.run(runner);
}

}  // namespace

void transfer(const ArrayView& view, const Target& to, copy::Runner runner) {
  if (view.computed) {
    copy::compute(to, view.computed, runner);
  } else if (view.column) {
    transfer_parts(Parts(*view.column), to, runner);
  } else {
    copy::copy(view.shape, to, view.input(), runner);
  }
}

}  // namespace tde
