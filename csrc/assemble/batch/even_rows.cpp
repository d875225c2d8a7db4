#include "assemble/batch/even_rows.h"

#include "assemble/batch/mask.h"
#include "assemble/batch/padding_writer.h"
#include "copy/engine.h"
#include "copy/gather.h"
#include "core/columns/decoder.h"
#include "core/columns/value_check.h"

namespace tde {
namespace {

Dims shape_of_picks(const PickedArray& array) {
  Dims shape = array.view.shape;
  shape[0] = array.rows->count();
  return shape;
}

ScalarType exact_type_of(const std::vector<OwnedColumn>& columns) {
  const bool has_complex = std::ranges::any_of(columns, [](const OwnedColumn& each) {
    return c10::isComplexType(each.column.leaf().element.type);
  });
  return has_complex ? ScalarType::ComplexDouble : ScalarType::Double;
}

}  // namespace

void EvenRows::measure(BatchShape& batch) {
  batch_ = &batch;
  for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
    const int64_t kept =
        batch.note(axis, shape_[axis], [&](IntArrayRef) { return options_.locate(int64_t{0}); });
    start_.push_back(batch.skipped(axis, shape_[axis], kept));
    shape_[axis] = kept;
  }
  std::ignore = batch.shape();  // It raises if the size overflows.
  check_values();
  if (options_.precedent != nullptr) {
    options_.precedent->type = type_;
    batch.consult(options_.precedent);
  }
}

at::Tensor EvenRows::write(const Padding& padding, const Rendering& rendering,
                           const Placement& placement) {
  if (rendering.affine && c10::isComplexType(type_)) {
    return {};
  }
  const bool is_padded = batch_->last_ragged() > 0;
  const ElementBytes value = is_padded ? padding.value.as(type_, options_.locate) : ElementBytes{};
  const Dims shape = rendering.result_shape(batch_->shape());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  Block block = rendering.as_data(block_of(result, /*for_writing=*/true));
  if (is_padded && !block.empty()) {
    block.data =
        PaddingWriter(block, value, padding.is_left, without_gil).frame(block.data, 0, shape_);
  }
  if (!is_empty(shape_)) {
    write_values(rendering.target(block));
  }
  return placement.deliver(std::move(result));
}

void EvenRows::mark(const Block& mask, bool pads_left) {
  Dims shape = shape_;
  for (int64_t axis = 0; axis < mask.ndim(); ++axis) {
    shape[axis] = batch_->is_in_mask(axis) ? shape[axis] : 1;
  }
  std::byte* const start = PaddingWriter(mask, {}, pads_left, nullptr).frame(mask.data, 0, shape);
  if (!is_empty(shape)) {
    mark_true(start, shape, mask.strides);
  }
}

at::Tensor EvenRows::join(IntArrayRef shape, const PlaceOptions& place) {
  const Placement placement = place.from(home());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  if (!is_empty(shape_)) {
    write_values({static_cast<std::byte*>(result.mutable_data_ptr()),
                  row_major_strides(shape_, size_of(type_)), type_});
  }
  return placement.deliver(std::move(result));
}

void EvenRows::write_offsets(int64_t* offsets) const {
  for (int64_t row = 0; row <= shape_[0]; ++row) {
    offsets[row] = row * shape_[1];
  }
}

ArrayRows::ArrayRows(PickedArray array, ScalarType type, const RowOptions& options)
    : EvenRows(shape_of_picks(array), type, array.view.element.type, options),
      array_(std::move(array)) {}

Input ArrayRows::kept() const {
  Input input = array_.view.input();
  for (size_t axis = 1; axis < start_.size(); ++axis) {
    input.data += start_[axis] * input.strides[axis];
  }
  return input;
}

void ArrayRows::check_values() const {
  constexpr int64_t kBandBytes = int64_t{64} << 10;
  const ScalarType own = array_.view.element.type;
  if (!may_not_fit(own, type_, Rules::Exact)) {
    return;
  }
  require_real(own, type_, Rules::Exact, options_.locate);
  if (is_empty(shape_)) {
    return;
  }
  // Many short rows are checked far sooner together than one by one.
  ArrayView band;
  static_cast<Block&>(band) = {nullptr, shape_, row_major_strides(shape_, size_of(own)), {own}};
  const int64_t height = std::clamp<int64_t>(kBandBytes / band.strides[0], 1, shape_[0]);
  const c10::DataPtr memory = Placement::allocate_bytes(height * band.strides[0]);
  band.data = static_cast<std::byte*>(memory.get());
  for (int64_t first = 0; first < shape_[0]; first += height, check_signals()) {
    band.shape[0] = std::min(height, shape_[0] - first);
    copy::gather(band.shape, target_of(band), kept(), &array_.rows->rows()[first], without_gil);
    require_fit(band, type_, Rules::Exact, [&](IntArrayRef inner) {
      Dims index(inner);
      for (size_t axis = 0; axis < index.size(); ++axis) {
        index[axis] += axis == 0 ? first : start_[axis];
      }
      return options_.locate(index);
    });
  }
}

void ArrayRows::write_values(const Target& to) const {
  const Selection& rows = *array_.rows;
  Input from = kept();
  if (!rows.is_range()) {
    return copy::gather(shape_, to, from, rows.rows().data(), without_gil);
  }
  Dims strides(from.strides);
  from.data += rows[0] * strides[0];
  strides[0] *= rows.step();
  copy::copy(shape_, to, {from.data, strides, from.element}, without_gil);
}

TableRows::TableRows(std::vector<OwnedColumn> columns, std::vector<FillValue> nulls, int64_t rows,
                     ScalarType type, const RowOptions& options)
    : EvenRows({rows, std::ssize(columns)}, type, exact_type_of(columns), options),
      columns_(std::move(columns)),
      nulls_(std::move(nulls)) {}

void TableRows::check_values() const {
  for (int64_t at = start_[1]; at < start_[1] + shape_[1] && shape_[0] > 0; ++at) {
    const ValueCheck check{type_, can_fill(at)};
    if (const Column& column = columns_[at].column; check.is_suspect(column, 0)) {
      check.require(
          Cursor::over(column, 0),
          [&](IntArrayRef row) {
            return row.empty() ? options_.locate({}) : options_.locate({row[0], at});
          },
          [&](const std::string& where) { nulls_[at].require_for_null(type_, where); });
    }
  }
}

void TableRows::write_values(const Target& to) const {
  constexpr int64_t kBandRows = 512;  // The columns take turns on rows that stay in cache.
  const OwnedColumn* const columns = &columns_[start_[1]];
  std::vector<Decoder> decoders;
  decoders.reserve(shape_[1]);
  for (int64_t at = start_[1]; at < start_[1] + shape_[1]; ++at) {
    decoders.emplace_back(
        columns_[at].column.leaf(), type_,
        can_fill(at) ? nulls_[at].as(to.affine ? ScalarType::Double : type_, options_.locate)
                     : ElementBytes{});
  }
  const int64_t bands = (shape_[0] + kBandRows - 1) / kBandRows;
  const int64_t traffic = copy::traffic_of_picks(shape_[0] * shape_[1], size_of(type_));
  copy::schedule(bands, traffic, without_gil, [&](int64_t first, int64_t last) {
    for (int64_t row = first * kBandRows; row < last * kBandRows; row += kBandRows) {
      for (int64_t at = 0; at < shape_[1]; ++at) {
        decoders[at].write({&columns[at].column, 0, row, std::min(kBandRows, shape_[0] - row)},
                           to.data + row * to.strides[0] + at * to.strides[1], to.strides[0],
                           to.affine.part({0, at}));
      }
    }
  });
}

at::Tensor array_to_tensor(PickedArray array, ScalarType type, Locator locate,
                           const PlaceOptions& place) {
  const RowOptions options{locate, /*is_ragged=*/false, type, {Py_None, "nulls"}};
  ArrayRows rows(std::move(array), type, options);
  BatchShape batch(rows.find_ndim(1), "");
  rows.measure(batch);
  return rows.write({}, {}, place.from(rows.home()));
}

}  // namespace tde
