#include "core/model/column.h"

#include <c10/core/DefaultDtype.h>

#include "runtime/interpreter.h"

namespace tde {
namespace {

int64_t stride_product(int64_t stride, int64_t extent) {
  int64_t result = 0;
  if (__builtin_mul_overflow(stride, extent, &result) || result > kMaxBytes) {
    fail(PyExc_ValueError, "malformed column: the size of one row overflows");
  }
  return result;
}

/// Appends the dimensions inside one row of `column`, innermost first, and returns the row's
/// stride.
int64_t lay_out_row(const Column& column, Dims& shape, Dims& strides) {
  if (!column.is_list()) {
    return column.stride;
  }
  const int64_t stride = lay_out_row(column.children.front(), shape, strides);
  const int64_t width = std::max<int64_t>(column.width, 0);
  if (const auto& cell = column.cell) {
    Dims stored(cell->shape.size());
    for (int64_t d = std::ssize(stored) - 1, step = stride; d >= 0; --d) {
      stored[d] = std::exchange(step, stride_product(step, cell->shape[d]));
    }
    for (auto axis = cell->permutation.rbegin(); axis != cell->permutation.rend(); ++axis) {
      shape.push_back(cell->shape[*axis]);
      strides.push_back(stored[*axis]);
    }
  } else {
    shape.push_back(width);
    strides.push_back(stride);
  }
  return stride_product(stride, width);
}

}  // namespace

Column Column::of_numbers(const std::byte* data, Element element, int64_t length, int64_t stride) {
  Column column;
  column.form = Form::Numbers;
  column.element = element;
  column.stride = stride;
  column.chunks.push_back({.data = data, .length = length});
  return column;
}

ScalarType Column::natural_type() const {
  if (!is_weakly_typed) {
    return sample_type != ScalarType::Undefined     ? sample_type
           : promoted_type != ScalarType::Undefined ? promoted_type
                                                    : element.type;
  }
  const ScalarType real = c10::get_default_dtype_as_scalartype();
  return c10::isComplexType(element.type) ? c10::toComplexType(real) : real;
}

int64_t Column::rows() const {
  int64_t total = 0;
  for (const Chunk& chunk : chunks) {
    total += chunk.length;
  }
  return total;
}

Parts::Parts(const Column& whole) : whole_(whole) {
  const int64_t row_stride = lay_out_row(whole, shape_, strides_);
  shape_.push_back(0);
  strides_.push_back(row_stride);
  std::ranges::reverse(shape_);
  std::ranges::reverse(strides_);
  if (!is_table()) {
    return;
  }
  columns_ = groups();
  if (std::ranges::any_of(whole.children, [](const Column& child) { return child.repeats > 1; })) {
    columns_ = 0;
    first_columns_.reserve(groups());
    for (const Column& child : whole.children) {
      first_columns_.push_back(std::exchange(columns_, columns_ + child.repeats));
    }
  }
}

Dims Parts::shape() const {
  Dims shape = shape_;
  shape[0] = whole_.rows();
  if (is_table()) {
    shape.push_back(columns());
  }
  return shape;
}

Block Parts::block(int64_t chunk, int64_t column, int64_t first, int64_t count) const {
  if (first_columns_.empty()) {
    return group_block(chunk, column, first, count);
  }
  const int64_t group =
      std::ranges::upper_bound(first_columns_, column) - first_columns_.begin() - 1;
  Block block = group_block(chunk, group, first, count);
  block.data += (column - first_columns_[group]) * whole_.children[group].repeat_stride;
  block.shape.resize(1);
  block.strides.resize(1);
  return block;
}

Block Parts::group_block(int64_t chunk, int64_t group, int64_t first, int64_t count) const {
  const Column& leaf = is_table() ? whole_.children[group] : whole_.leaf();
  const Chunk& values = leaf.chunks[chunk];
  Block block{const_cast<std::byte*>(values.data), shape_, strides_, leaf.element};
  block.shape[0] = count;
  if (is_table()) {
    block.strides[0] = leaf.stride;
  }
  if (leaf.repeats > 1) {
    block.shape.push_back(leaf.repeats);
    block.strides.push_back(leaf.repeat_stride);
  }
  if (block.element.encoding == Encoding::Bits) {
    block.element.detail = values.first + first * block.strides[0];
  } else {
    block.data += first * block.strides[0];
  }
  return block;
}

void Parts::for_each(c10::function_ref<void(const Block&, int64_t, int64_t)> visit) const {
  for (int64_t chunk = 0, row = 0; chunk < chunks(); row += rows(chunk++)) {
    for (int64_t column = 0; column < columns(); ++column) {
      visit(block(chunk, column, 0, rows(chunk)), row, column);
    }
  }
}

}  // namespace tde
