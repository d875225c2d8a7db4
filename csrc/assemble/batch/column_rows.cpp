#include "assemble/batch/column_rows.h"

#include <c10/util/accumulate.h>

#include "core/columns/cursor.h"
#include "core/convert/to_tensor.h"
#include "runtime/native_stack.h"

namespace tde {
namespace {

/// Makes each stored axis of every fixed-shape tensor a level, and appends the axis of each level.
void unfold_cells(Column& column, Dims& axes) {
  if (column.cell) {
    const Column::Cell cell = *std::exchange(column.cell, std::nullopt);
    const int64_t base = std::ssize(axes);
    axes.resize(base + cell.shape.size());
    for (int64_t d = 0; d < std::ssize(cell.shape); ++d) {
      axes[base + cell.permutation[d]] = base + d;
    }
    Column* level = &column;
    for (size_t d = 1; d < cell.shape.size(); ++d) {
      Column inner;
      inner.form = Column::Form::FixedList;
      inner.children = std::exchange(level->children, {});
      for (const Chunk& chunk : level->chunks) {
        inner.chunks.push_back({.length = chunk.length * cell.shape[d - 1]});
      }
      level->width = cell.shape[d - 1];
      level = &level->children.emplace_back(std::move(inner));
      level->width = cell.shape[d];
    }
    if (cell.shape.empty()) {
      axes.push_back(base);  // A tensor of no axes is stored as a list of one.
    }
    return unfold_cells(level->children.front(), axes);
  }
  if (has_list_rows(column)) {
    axes.push_back(std::ssize(axes));
  }
  if (&column != &column.leaf()) {
    unfold_cells(column.children.front(), axes);
  }
}

bool has_any_null(const Column& column) {
  const auto has_null = [&](const Chunk& chunk) {
    return column.count_nulls(chunk, 0, chunk.length) > 0;
  };
  return std::ranges::any_of(column.chunks, has_null) ||
         (&column != &column.leaf() && has_any_null(column.children.front()));
}

}  // namespace

/// What stays the same while one chunk is written.
struct ColumnRows::Writing {
  const PaddingWriter& padder;
  const ColumnValues& values;
  Affine affine;  ///< Its axis is a level.
  size_t chunk = 0;
};

ColumnRows::ColumnRows(Column column, SharedOwner owner, ScalarType type, const FillValue& nulls,
                       Locator locate)
    : column_(std::move(column)),
      owner_(std::move(owner)),
      type_(type),
      nulls_(nulls),
      locate_(locate),
      axes_{0},
      has_nulls_(has_any_null(column_)) {
  unfold_cells(column_, axes_);
  validate_ndim(std::ssize(axes_), Protocol::Arrow);
}

void ColumnRows::measure(BatchShape& extents) {
  batch_ = &extents;
  extents.note(0, column_.rows(), locate_);
  const Column* values = &column_;
  for (int64_t level = 1; level <= last_level(); ++level) {
    const Column& lists = stored_column(*values);
    if (lists.form == Column::Form::FixedList) {
      extents.note(axes_[level], lists.width, locate_);
    }
    last_ragged_level_ = extents.is_ragged(axes_[level]) ? level : last_ragged_level_;
    values = &lists.children.front();
  }
  for (int64_t level = 1; level < last_ragged_level_; ++level) {
    extents.note_split(axes_[level]);
  }
  const ColumnValues checker(column_.leaf(), type_, nulls_);
  int64_t row = 0;
  for (size_t chunk = 0; chunk < column_.chunks.size(); row += column_.chunks[chunk++].length) {
    suspect_values_ = checker.is_suspect(*values, chunk) ? &checker : nullptr;
    measure_rows({&column_, 0, column_.chunks[chunk].length}, chunk, 0, row);
  }
  suspect_values_ = nullptr;
  const Dims shape = extents.shape();
  for (const int64_t axis : axes_) {
    shape_.push_back(shape[axis]);
  }
}

void ColumnRows::measure_rows(Stretch rows, size_t chunk, int64_t level, int64_t first_index) {
  const auto locate = [&](IntArrayRef inner) {
    Dims index = index_;
    if (!inner.empty()) {
      index.push_back(first_index + inner[0]);
    }
    return locate_(index);
  };
  // Fixed lists that have no nulls need no look at each.
  const Column* below = rows.column;
  while (below->form == Column::Form::FixedList && are_plain_lists(*below, chunk)) {
    below = &below->children.front();
  }
  if (suspect_values_ == nullptr && !has_list_rows(stored_column(*below))) {
    return;
  }
  if (level == last_level()) {
    return suspect_values_->require_valid(rows, chunk, locate);
  }
  require_stack();
  const bool looks_inside = suspect_values_ != nullptr || level + 1 < last_level();
  const int64_t axis = axes_[level + 1];
  index_.push_back(0);
  for_each_row(rows, chunk, [&](int64_t i, Stretch items) {
    batch_->tick();
    index_.back() = first_index + i;
    if (items.column == nullptr && !nulls_.is_given()) {
      refuse_null(locate({}));
    }
    if (items.column != nullptr && (items.count > 0 || level >= last_ragged_level_)) {
      items.count = batch_->note(axis, items.count, locate);
      if (looks_inside && items.count > 0) {
        measure_rows(items, chunk, level + 1, 0);
      }
    }
  });
  index_.pop_back();
}

inline Stretch ColumnRows::as_written(Stretch items, int64_t level) const {
  if (items.column == nullptr) {
    return {&null_column(), 0, level < last_ragged_level_ ? 0 : shape_[level + 1]};
  }
  items.count = items.count == 0 ? 0 : batch_->kept(axes_[level + 1], items.count);
  return items;
}

Block ColumnRows::by_level(const Block& block) const {
  Block ordered = block;
  for (size_t level = 0; level < axes_.size(); ++level) {
    ordered.shape[level] = block.shape[axes_[level]];
    ordered.strides[level] = block.strides[axes_[level]];
  }
  return ordered;
}

ColumnValues ColumnRows::values_to_write(bool normalises) const {
  ColumnValues values(column_.leaf(), type_, nulls_);
  if (has_nulls_ && nulls_.is_given()) {
    values.prepare_for_nulls(normalises, locate_);
  }
  return values;
}

/// `term` is the index along the axis that the affine varies along, if that is an outer one.
void ColumnRows::write_rows(const Writing& writing, Stretch rows, int64_t level, std::byte* out,
                            int64_t term) const {
  const auto& [padder, values, affine, chunk] = writing;
  if (level >= last_ragged_level_ && padder.is_dense(level) && affine.axis < level) {
    // Lists of one length that follow one another are written as a single list of their items.
    for (; are_plain_lists(*rows.column, chunk); ++level) {
      rows = all_items(rows, chunk);
    }
  }
  const int64_t stride = padder.block().strides[level];
  const bool varies = affine.axis == level;
  if (level == last_level()) {
    return values.write(rows, chunk, out, stride, {affine.coefficients, varies ? 0 : -1, term});
  }
  const int64_t step = padder.block().strides[level + 1];
  const bool holds_plain_values = level + 1 == last_level() && !affine;
  for_each_row(rows, chunk, [&](int64_t i, Stretch stored) {
    const Stretch items = as_written(stored, level);
    std::byte* const start = padder.frame(out + i * stride, level + 1, items.count);
    if (items.count > 0 && holds_plain_values) {
      values.write(items, chunk, start, step, {});
    } else if (items.count > 0) {
      write_rows(writing, items, level + 1, start, varies ? i : term);
    }
  });
}

void ColumnRows::share_rows(const Writing& writing, Stretch rows, int64_t level,
                            std::byte* out) const {
  const int64_t stride = writing.padder.block().strides[level];
  if (rows.count > 0) {
    copy::schedule(rows.count, 2 * rows.count * stride, without_gil,
                   [&](int64_t first, int64_t last) {
                     write_rows(writing, {rows.column, rows.first + first, last - first}, level,
                                out + first * stride, 0);
                   });
  }
}

at::Tensor ColumnRows::pad(const Padding& padding, const Rendering& rendering,
                           const Placement& placement) {
  if (rendering.affine && c10::isComplexType(type_)) {
    return {};
  }
  const ElementBytes value = padding.value.as(type_, locate_);
  const ColumnValues values = values_to_write(bool(rendering.affine));
  const Dims shape = rendering.result_shape(batch_->shape());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  const PaddingWriter padder(by_level(rendering.as_data(block_of(result, /*for_writing=*/true))),
                             value, padding.is_left, nullptr);
  Writing writing{padder, values, rendering.affine};
  if (writing.affine.axis >= 0) {
    writing.affine.axis = std::ranges::find(axes_, writing.affine.axis) - axes_.begin();
  }
  std::byte* out = padder.block().data;
  for (; writing.chunk < column_.chunks.size() && !padder.block().empty(); ++writing.chunk) {
    const int64_t rows = column_.chunks[writing.chunk].length;
    share_rows(writing, {&column_, 0, rows}, 0, out);
    out += rows * padder.block().strides[0];
  }
  return placement.deliver(std::move(result));
}

at::Tensor ColumnRows::pad_with_aten(const Padding& padding, const at::Tensor& /*mask*/,
                                     const PlaceOptions& place) {
  return pad(padding, {}, place.from(home()));
}

ScalarType ColumnRows::stage() {
  return std::exchange(type_, has_nulls_ ? ScalarType::Double : column_.leaf().element.type);
}

void ColumnRows::mark_rows(const PaddingWriter& padder, Stretch rows, size_t chunk, int64_t level,
                           std::byte* out) const {
  const int64_t stride = padder.block().strides[level];
  if (level == last_ragged_level_) {
    return mark_true(out, rows.count, stride);
  }
  for_each_row(rows, chunk, [&](int64_t i, Stretch stored) {
    const Stretch items = as_written(stored, level);
    mark_rows(padder, items, chunk, level + 1,
              padder.frame(out + i * stride, level + 1, items.count));
  });
}

void ColumnRows::mark(const Block& mask, bool pads_left) {
  const PaddingWriter padder(by_level(mask), {}, pads_left, nullptr);
  std::byte* out = mask.data;
  for (size_t chunk = 0; chunk < column_.chunks.size(); ++chunk) {
    const int64_t rows = column_.chunks[chunk].length;
    mark_rows(padder, {&column_, 0, rows}, chunk, 0, out);
    out += rows * mask.strides[0];
  }
}

std::optional<ArrayView> ColumnRows::view_of(const Column& part, int64_t level) const {
  if (column_.chunks.size() != 1 || has_any_null(part) || part.chunks[0].length == 0) {
    return std::nullopt;
  }
  Column regular = part;
  Column* lists = &regular;
  for (int64_t inner = level + 1; lists->is_list(); lists = &lists->children.front()) {
    lists->width = shape_[inner++];
  }
  if (lists->form != Column::Form::Numbers) {
    return std::nullopt;
  }
  const Block stored = Parts(regular).block(0, 0, 0, part.chunks[0].length);
  ArrayView view;
  static_cast<Block&>(view) = stored;
  for (int64_t d = 1; d < stored.ndim(); ++d) {
    view.shape[axes_[level + d] - level] = stored.shape[d];
    view.strides[axes_[level + d] - level] = stored.strides[d];
  }
  view.protocol = Protocol::Arrow;
  view.read_only = true;
  view.frozen = true;
  validate(view, view.protocol);
  view.owner = Owner(std::make_unique<SharedOwner>(owner_));
  return view;
}

at::Tensor ColumnRows::dense(const PlaceOptions& place) {
  if (std::optional<ArrayView> view = view_of(column_, 0)) {
    return to_tensor(std::move(*view), request_at(place, type_));
  }
  return pad({FillValue(py::int_(0), "value")}, {}, place.from(home()));
}

void ColumnRows::write_offsets(int64_t* offsets) const {
  int64_t total = *offsets++ = 0;
  const bool is_permuted = axes_[1] != 1;
  for (size_t chunk = 0; chunk < column_.chunks.size(); ++chunk) {
    for_each_row({&column_, 0, column_.chunks[chunk].length}, chunk, [&](int64_t, Stretch items) {
      *offsets++ = total += is_permuted ? shape_[last_ragged_level_] : items.count;
    });
  }
}

at::Tensor ColumnRows::join(IntArrayRef shape, const PlaceOptions& place) {
  if (axes_[1] != 1) {
    if (has_nulls_) {
      fail(PyExc_ValueError, "cannot pack permuted tensors that have nulls; use pad()");
    }
    return dense(place).flatten(0, 1);
  }
  // The items of all rows follow one another, unless some lie under a null row.
  const bool is_one_stretch = column_.is_list() && column_.children.front().rows() == shape[0];
  if (std::optional<ArrayView> view =
          is_one_stretch ? view_of(column_.children.front(), 1) : std::nullopt) {
    return to_tensor(std::move(*view), request_at(place, type_));
  }
  const ColumnValues values = values_to_write(/*normalises=*/false);
  const Placement placement = place.from(home());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  Block block = block_of(result, /*for_writing=*/true);
  block.shape.insert(block.shape.begin(), 1);
  block.strides.insert(block.strides.begin(), 0);
  const PaddingWriter padder(by_level(block), {}, /*pads_left=*/false, nullptr);
  Writing writing{padder, values, {}};
  std::byte* out = block.data;
  const auto append = [&](Stretch items) {
    share_rows(writing, items, 1, out);
    out += items.count * block.strides[1];
  };
  for (; writing.chunk < column_.chunks.size() && !block.empty(); ++writing.chunk) {
    const int64_t rows = column_.chunks[writing.chunk].length;
    if (is_one_stretch) {
      append(all_items({&column_, 0, rows}, writing.chunk));
    } else {
      for_each_row({&column_, 0, rows}, writing.chunk,
                   [&](int64_t, Stretch items) { append(items); });
    }
  }
  return placement.deliver(std::move(result));
}

at::Tensor assemble_column(const Column& column, const SharedOwner& owner, ScalarType type,
                           py::handle nulls, Locator locate, const PlaceOptions& place) {
  const FillValue fill(nulls, "nulls");
  ColumnRows rows(column, owner, type, fill, locate);
  BatchShape extents(rows.find_ndim(1), kAdviceForRaggedField);
  rows.measure(extents);
  return rows.dense(place);
}

}  // namespace tde
