#include "sources/dataset/indices.h"

#include "copy/engine.h"
#include "runtime/modes.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"
#include "sources/protocols/numpy.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

[[noreturn]] void refuse_index(const std::string& index, int64_t length) {
  fail(PyExc_IndexError, "index ", index, " is out of range for a Dataset of ", length, " rows");
}

/// Makes negative indices count from the end, unless they are unsigned ones that wrapped round.
Selection checked_rows(std::vector<int64_t> rows, int64_t length, bool are_unsigned = false) {
  int64_t signs = 0;  // Negative if any row is negative or too high.
  for (const int64_t row : rows) {
    signs |= row | static_cast<int64_t>(static_cast<uint64_t>(length - 1) - row);
  }
  for (size_t i = 0; signs < 0 && i < rows.size(); ++i) {
    int64_t& row = rows[i];
    if (row >= length || row < (are_unsigned ? 0 : -length)) {
      refuse_index(are_unsigned ? std::to_string(static_cast<uint64_t>(row)) : std::to_string(row),
                   length);
    }
    row += row < 0 ? length : 0;
  }
  return {length, std::move(rows)};
}

int64_t index_of_int(py::handle number, int64_t length) {
  int overflow = 0;
  const int64_t row = PyLong_AsLongLongAndOverflow(number.ptr(), &overflow);
  if (overflow != 0) {
    refuse_index(brief_repr(number), length);
  }
  return row;
}

/// No value unless each item is an exact int.
std::optional<Selection> rows_of_ints(py::handle list, int64_t length) {
  std::vector<int64_t> rows(PyList_GET_SIZE(list.ptr()));
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    PyObject* const item = PyList_GET_ITEM(list.ptr(), i);
    if (!PyLong_CheckExact(item)) {
      return std::nullopt;
    }
    if (!compat::read_small_int(item, rows[i])) {
      rows[i] = index_of_int(item, length);
    }
  }
  return checked_rows(std::move(rows), length);
}

Selection rows_of_mask(const Block& mask, int64_t length) {
  if (mask.shape[0] != length) {
    fail(PyExc_IndexError, "expected a mask with a value for each of the ", length,
         " rows, but found ", mask.shape[0], " values");
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < length; ++row) {
    if (mask.data[row * mask.strides[0]] != std::byte{0}) {
      rows.push_back(row);
    }
  }
  return {length, std::move(rows)};
}

Indices indices_of_block(const Block& block, int64_t length) {
  const ScalarType type = block.element.type;
  if (block.ndim() > 1) {
    fail(PyExc_IndexError, "expected indices along one axis, but found an array of shape ",
         tuple_text(block.shape));
  }
  if (type == ScalarType::Bool && block.ndim() == 1) {
    return {rows_of_mask(block, length)};
  }
  if (!is_integer(type) && !block.empty()) {
    fail(PyExc_IndexError, "expected integers or a bool mask as indices, but found ",
         block.ndim() == 0 ? "one value of " : "", dtype_name(type));
  }
  std::vector<int64_t> rows(block.ndim() == 0 ? 1 : block.shape[0]);
  copy::copy(block.shape,
             {reinterpret_cast<std::byte*>(rows.data()), Dims(block.ndim(), sizeof(int64_t)),
              ScalarType::Long},
             block.input(), nullptr);
  return {checked_rows(std::move(rows), length, type == ScalarType::UInt64), block.ndim() == 0};
}

}  // namespace

Indices read_indices(py::handle index, int64_t length) {
  if (PySlice_Check(index.ptr())) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(index.ptr(), &start, &stop, &step) != 0) {
      throw py::error_already_set();
    }
    const int64_t count = PySlice_AdjustIndices(length, &start, &stop, step);
    return {{length, count > 0 ? start : 0, count > 1 ? step : 1, count}};
  }
  const Traits traits = classify(index);
  if (traits.kind == Kind::Int) {
    return {checked_rows({index_of_int(index, length)}, length), /*is_single=*/true};
  }
  if (PyList_CheckExact(index.ptr())) {
    if (std::optional<Selection> rows = rows_of_ints(index, length)) {
      return {std::move(*rows)};
    }
  }
  if (Block block; is_plain_ndarray(index, traits, block)) {
    return indices_of_block(block, length);
  }
  if (traits.kind == Kind::Tensor && is_plain_tensor(index)) {
    return indices_of_block(view_tensor(unpack_tensor(index)), length);
  }
  const HiddenFromModes hidden;
  const py::object tensor = upcall::indices_as_tensor(index);
  TORCH_CHECK_TYPE(is_plain_memory(unpack_tensor(tensor)), "cannot read the values of the indices");
  return indices_of_block(view_tensor(unpack_tensor(tensor)), length);
}

}  // namespace tde
