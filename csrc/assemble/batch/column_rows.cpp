#include "assemble/batch/column_rows.h"

#include "assemble/batch/mask.h"
#include "core/convert/to_tensor.h"
#include "core/convert/transfer.h"
#include "runtime/native_stack.h"
#include "sources/tables/matrix.h"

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
  if (column.is_list_level()) {
    axes.push_back(std::ssize(axes));
  }
  if (&column != &column.leaf()) {
    unfold_cells(column.children.front(), axes);
  }
}

bool has_any_null(const Column& column) {
  for (size_t chunk = 0; chunk < column.chunks.size(); ++chunk) {
    if (stores_nulls(column, chunk)) {
      return true;
    }
  }
  return false;
}

}  // namespace

/// What stays the same while a result is written.
struct ColumnRows::Writing {
  const PaddingWriter& padder;
  const Decoder& decoder;
  Affine affine;  ///< Its axis is a level.
};

ColumnRows::ColumnRows(OwnedColumn source, ScalarType type, const RowOptions& options)
    : stored_(std::move(source.column)),
      column_(stored_),
      owner_(std::make_shared<Owner>(std::move(source.owner))),
      type_(type),
      nulls_(options.nulls),
      locate_(options.locate),
      axes_{0},
      precedent_(options.precedent),
      has_nulls_(has_any_null(column_)),
      can_fill_(has_nulls_ && nulls_.is_given() && nulls_.fits(type)) {
  if (precedent_ != nullptr && column_.leaf().form != Column::Form::Nulls) {
    require_one_unit(precedent_->time_unit, column_.leaf().time_unit, locate_);
    precedent_->type = type;
  }
  unfold_cells(column_, axes_);
  validate_ndim(std::ssize(axes_), Protocol::Arrow);
}

void ColumnRows::measure(BatchShape& batch) {
  batch_ = &batch;
  batch.note(0, column_.rows(), locate_);
  const Column* values = &column_;
  for (int64_t level = 1; level <= last_level(); ++level) {
    const Column& lists = values->picked();
    if (lists.form == Column::Form::FixedList) {
      batch.note(axes_[level], lists.width, locate_);
    }
    last_ragged_level_ = batch.is_ragged(axes_[level]) ? level : last_ragged_level_;
    values = &lists.children.front();
  }
  for (int64_t level = 1; level < last_ragged_level_; ++level) {
    batch.note_split(axes_[level]);
  }
  const ValueCheck check{type_, can_fill_};
  int64_t row = 0;
  for (size_t chunk = 0; chunk < column_.chunks.size(); row += column_.chunks[chunk++].length) {
    check_ = check.is_suspect(column_.is_selection ? column_ : *values, chunk)
                 ? std::optional(check)
                 : std::nullopt;
    measure_rows(Cursor::over(column_, chunk), 0, row);
  }
  batch.consult(precedent_);
  const Dims shape = batch.shape();
  for (const int64_t axis : axes_) {
    shape_.push_back(shape[axis]);
  }
}

void ColumnRows::note_inner_lengths(Cursor rows, int64_t level, Locator locate) {
  for (; level < last_level() && rows.count > 0; ++level) {
    const Cursor list = rows.resolve(rows.first);
    if (list.column == nullptr) {
      return;
    }
    rows = list.inside(list.first);
    batch_->note(axes_[level + 1], rows.count, locate);
  }
}

void ColumnRows::measure_rows(Cursor rows, int64_t level, int64_t first_index) {
  const auto locate = [&](IntArrayRef inner) {
    Dims index = index_;
    if (!inner.empty()) {
      index.push_back(first_index + inner[0]);
    }
    return locate_(index);
  };
  // Fixed lists that have no nulls need no look at each.
  Cursor below = rows;
  while (below.column->form == Column::Form::FixedList && below.are_plain_lists()) {
    below = below.items();
  }
  if (!check_ && !below.column->has_lists()) {
    return;
  }
  if (level == last_level()) {
    return check_->require(
        rows, locate, [this](const std::string& where) { nulls_.require_for_null(type_, where); });
  }
  require_stack();
  const bool looks_inside = check_ || level + 1 < last_level();
  const int64_t axis = axes_[level + 1];
  if (!looks_inside && rows.count > 0 && rows.are_plain_lists()) {
    if (const auto [shortest, longest] = rows.length_range();
        batch_->takes(axis, shortest, longest)) {
      batch_->note(axis, longest, locate);
      return;
    }
  }
  index_.push_back(0);
  rows.for_each_list([&](int64_t i, Cursor items) {
    batch_->tick();
    index_.back() = first_index + i;
    // A null row that can be padded is empty, and so needs no value that fits.
    if (items.column == nullptr && !can_fill_ &&
        (!nulls_.is_given() || level >= last_ragged_level_)) {
      nulls_.require_for_null(type_, locate({}));
    }
    if (items.column != nullptr && (items.count > 0 || level >= last_ragged_level_)) {
      const int64_t kept = batch_->note(axis, items.count, locate);
      const int64_t skipped = batch_->skipped(axis, items.count, kept);
      if (looks_inside && kept > 0) {
        measure_rows(items.part(skipped, kept), level + 1, skipped);
      } else if (items.count > 0 && level + 1 >= last_ragged_level_) {
        note_inner_lengths(items, level + 1, locate);
      }
    }
  });
  index_.pop_back();
}

inline Cursor ColumnRows::as_written(Cursor items, int64_t level) const {
  if (items.column == nullptr) {
    return null_values(level < last_ragged_level_ ? 0 : shape_[level + 1]);
  }
  const int64_t kept = items.count == 0 ? 0 : batch_->kept(axes_[level + 1], items.count);
  return items.part(batch_->skipped(axes_[level + 1], items.count, kept), kept);
}

Block ColumnRows::by_level(const Block& block) const {
  Block ordered = block;
  for (size_t level = 0; level < axes_.size(); ++level) {
    ordered.shape[level] = block.shape[axes_[level]];
    ordered.strides[level] = block.strides[axes_[level]];
  }
  return ordered;
}

Decoder ColumnRows::make_decoder(bool normalises) const {
  return {column_.leaf(), type_,
          can_fill_ ? nulls_.as(normalises ? ScalarType::Double : type_, locate_) : ElementBytes{}};
}

/// `term` is the index along the axis that the affine varies along, if that is an outer one.
void ColumnRows::write_rows(const Writing& writing, Cursor rows, int64_t level, std::byte* out,
                            int64_t term) const {
  const auto& [padder, decoder, affine] = writing;
  if (level >= last_ragged_level_ && padder.is_dense(level) && affine.axis < level) {
    // Lists of one length that follow one another are written as a single list of their items.
    for (; rows.are_plain_lists(); ++level) {
      rows = rows.items();
    }
  }
  const int64_t stride = padder.block().strides[level];
  const bool varies = affine.axis == level;
  if (level == last_level()) {
    return decoder.write(rows, out, stride, {affine.coefficients, varies ? 0 : -1, term});
  }
  const int64_t step = padder.block().strides[level + 1];
  const bool holds_plain_values = level + 1 == last_level() && !affine;
  rows.for_each_list(
      [&](int64_t i, Cursor stored) {
        const Cursor items = as_written(stored, level);
        std::byte* const start = padder.frame(out + i * stride, level + 1, items.count);
        if (items.count > 0 && holds_plain_values) {
          decoder.write(items, start, step);
        } else if (items.count > 0) {
          write_rows(writing, items, level + 1, start, varies ? i : term);
        }
      },
      /*reads_items=*/true);
}

void ColumnRows::share_rows(const Writing& writing, Cursor rows, int64_t level,
                            std::byte* out) const {
  const int64_t stride = writing.padder.block().strides[level];
  if (rows.count > 0) {
    const int64_t read = stride / size_of(type_) * size_of(column_.leaf().element.type);
    const int64_t traffic = rows.column->is_selection
                                ? copy::traffic_of_picks(rows.count, stride + read)
                                : 2 * rows.count * stride;
    copy::schedule(rows.count, traffic, without_gil, [&](int64_t first, int64_t last) {
      write_rows(writing, rows.part(first, last - first), level, out + first * stride, 0);
    });
  }
}

at::Tensor ColumnRows::write(const Padding& padding, const Rendering& rendering,
                             const Placement& placement) {
  if (rendering.affine && c10::isComplexType(type_)) {
    return {};
  }
  const ElementBytes value = padding.value.as(type_, locate_);
  const Decoder decoder = make_decoder(bool(rendering.affine));
  const Dims shape = rendering.result_shape(batch_->shape());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  const Block block = rendering.as_data(block_of(result, /*for_writing=*/true));
  if (const std::optional<ArrayView> view =
          last_ragged_level_ == 0 ? view_of(stored_) : std::nullopt) {
    transfer(*view, rendering.target(block));
    return placement.deliver(std::move(result));
  }
  const PaddingWriter padder(by_level(block), value, padding.is_left, nullptr);
  Writing writing{padder, decoder, rendering.affine};
  if (writing.affine.axis >= 0) {
    writing.affine.axis = std::ranges::find(axes_, writing.affine.axis) - axes_.begin();
  }
  std::byte* out = padder.block().data;
  for (size_t chunk = 0; chunk < column_.chunks.size() && !block.empty(); ++chunk) {
    share_rows(writing, Cursor::over(column_, chunk), 0, out);
    out += column_.chunks[chunk].length * block.strides[0];
  }
  return placement.deliver(std::move(result));
}

bool ColumnRows::write_into(const Destination& destination, const Rendering& rendering) {
  const std::optional<ArrayView> view = view_of(stored_);
  if (view) {
    destination.write_array(*view, rendering);
  }
  return view.has_value();
}

ScalarType ColumnRows::stage() {
  return std::exchange(type_, has_nulls_ ? ScalarType::Double : column_.leaf().element.type);
}

void ColumnRows::mark_rows(const PaddingWriter& padder, Cursor rows, int64_t level,
                           std::byte* out) const {
  const int64_t stride = padder.block().strides[level];
  if (level == last_ragged_level_) {
    return mark_true(out, rows.count, stride);
  }
  rows.for_each_list([&](int64_t i, Cursor stored) {
    const Cursor items = as_written(stored, level);
    mark_rows(padder, items, level + 1, padder.frame(out + i * stride, level + 1, items.count));
  });
}

void ColumnRows::mark(const Block& mask, bool pads_left) {
  const PaddingWriter padder(by_level(mask), {}, pads_left, nullptr);
  std::byte* out = mask.data;
  for (size_t chunk = 0; chunk < column_.chunks.size(); ++chunk) {
    mark_rows(padder, Cursor::over(column_, chunk), 0, out);
    out += column_.chunks[chunk].length * mask.strides[0];
  }
}

std::optional<ArrayView> ColumnRows::view_of(const Column& part) const {
  if (part.is_indirect() || has_any_null(part) || part.rows() == 0) {
    return std::nullopt;
  }
  Column regular = part;
  Column* lists = &regular;
  for (; lists->is_list(); lists = &lists->children.front()) {
    if (lists->form == Column::Form::List) {
      lists->width = lists->children.front().rows() / std::max<int64_t>(lists->rows(), 1);
    }
  }
  if (lists->form != Column::Form::Numbers) {
    return std::nullopt;
  }
  ArrayView view = view_rectangular(
      {std::move(regular), Owner(std::make_unique<SharedOwner>(owner_))}, Protocol::Arrow);
  view.read_only = true;
  view.frozen = true;
  return view;
}

at::Tensor ColumnRows::dense(const PlaceOptions& place) {
  std::optional<ArrayView> view = column_.chunks.size() == 1 ? view_of(stored_) : std::nullopt;
  return view ? to_tensor(std::move(*view), request_at(place, type_))
              : write({}, {}, place.from(home()));
}

void ColumnRows::write_offsets(int64_t* offsets) const {
  int64_t total = *offsets++ = 0;
  const bool is_permuted = axes_[1] != 1;
  for (size_t chunk = 0; chunk < column_.chunks.size(); ++chunk) {
    Cursor::over(column_, chunk).for_each_list([&](int64_t, Cursor items) {
      *offsets++ = total += is_permuted ? shape_[last_ragged_level_] : items.count;
    });
  }
}

void ColumnRows::join_selected(const Writing& writing, Cursor rows, const Block& joined) const {
  std::vector<int64_t> offsets(rows.count + 1);
  write_offsets(offsets.data());
  const int64_t stride = joined.strides[1];
  copy::schedule(
      rows.count, 2 * offsets.back() * stride, without_gil, [&](int64_t first, int64_t last) {
        rows.part(first, last - first)
            .for_each_list(
                [&](int64_t i, Cursor items) {
                  if (items.count > 0) {
                    write_rows(writing, items, 1, joined.data + offsets[first + i] * stride, 0);
                  }
                },
                /*reads_items=*/true);
      });
}

at::Tensor ColumnRows::join(IntArrayRef shape, const PlaceOptions& place) {
  if (axes_[1] != 1 || (stored_.picked().cell && !has_nulls_)) {
    if (has_nulls_) {
      fail(PyExc_ValueError, "cannot pack permuted tensors that have nulls; use pad()");
    }
    return dense(place).flatten(0, 1);
  }
  // The items of all rows follow one another, unless some lie under a null row.
  const bool is_one_stretch = column_.is_list() && column_.children.front().rows() == shape[0];
  const bool may_be_shared = is_one_stretch && column_.chunks.size() == 1 && !stored_.cell;
  if (std::optional<ArrayView> view =
          may_be_shared ? view_of(stored_.children.front()) : std::nullopt) {
    return to_tensor(std::move(*view), request_at(place, type_));
  }
  const Decoder decoder = make_decoder(/*normalises=*/false);
  const Placement placement = place.from(home());
  if (!placement.needs_values()) {
    return placement.allocate_on_device(shape, type_);
  }
  at::Tensor result = placement.allocate(shape, type_);
  Block block = block_of(result, /*for_writing=*/true);
  block.shape.insert(block.shape.begin(), 1);
  block.strides.insert(block.strides.begin(), 0);
  const PaddingWriter padder(by_level(block), {}, /*pads_left=*/false, nullptr);
  const Writing writing{padder, decoder, {}};
  std::byte* out = block.data;
  const auto append = [&](Cursor items) {
    share_rows(writing, items, 1, out);
    out += items.count * block.strides[1];
  };
  for (size_t chunk = 0; chunk < column_.chunks.size() && !block.empty(); ++chunk) {
    const Cursor rows = Cursor::over(column_, chunk);
    if (is_one_stretch) {
      append(rows.items());
    } else if (column_.is_selection) {
      join_selected(writing, rows, block);
    } else {
      rows.for_each_list([&](int64_t, Cursor items) { append(items); });
    }
  }
  return placement.deliver(std::move(result));
}

at::Tensor column_to_tensor(OwnedColumn source, ScalarType type, py::handle nulls, Locator locate,
                            const PlaceOptions& place) {
  const RowOptions options{locate, /*is_ragged=*/false, type, {nulls, "nulls"}};
  ColumnRows rows(std::move(source), type, options);
  BatchShape batch(rows.find_ndim(1), kAdviceForRaggedField.among_samples);
  rows.measure(batch);
  return rows.dense(place);
}

}  // namespace tde
