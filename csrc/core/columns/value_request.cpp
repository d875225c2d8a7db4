#include "core/columns/value_request.h"

#include <cmath>

#include "copy/engine.h"
#include "core/columns/decoder.h"
#include "core/columns/unnested.h"
#include "core/memory/placement.h"
#include "core/model/element_types.h"
#include "runtime/torch_python.h"
#include "runtime/upcalls.h"

namespace tde {
namespace {

/// Calls `visit(i)` for each NaN, until it returns false.
void for_each_nan(const Block& numbers, c10::function_ref<bool(int64_t)> visit) {
  constexpr int64_t kBlock = 512;
  std::array<float, kBlock> floats;  // No cast between floating types makes or loses a NaN.
  for (int64_t first = 0; first < numbers.shape[0]; first += kBlock) {
    const int64_t count = std::min(kBlock, numbers.shape[0] - first);
    copy::copy(
        count, {reinterpret_cast<std::byte*>(floats.data()), int64_t{sizeof(float)}, c10::kFloat},
        {numbers.data + first * numbers.strides[0], numbers.strides, numbers.element}, nullptr);
    int found = 0;
    for (int64_t i = 0; i < count; ++i) {
      found |= int{std::isnan(floats[i])};
    }
    for (int64_t i = 0; found != 0 && i < count; ++i) {
      if (std::isnan(floats[i]) && !visit(first + i)) {
        return;
      }
    }
  }
}

/// `type` is int64 or uint64.
void store_decimal(const Cursor& row, ScalarType type, ScalarType wanted, std::byte* out,
                   Locator locate) {
  const py::object whole = integer_of_decimal(decimal_at(row, row.first), wanted, locate);
  type == c10::kLong ? store(out, PyLong_AsLongLong(whole.ptr()))
                     : store(out, PyLong_AsUnsignedLongLong(whole.ptr()));
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    raise_misfit(whole, wanted, Rules::Exact, locate({}));
  }
}

/// The dtype in which the leaf's numbers are to be written anew, if they are.
std::optional<ScalarType> type_to_rewrite(const Column& leaf, const ValueRequest& request) {
  if (leaf.form != Column::Form::Numbers) {
    return std::nullopt;
  }
  if (leaf.holds_decimals() && request.dtype && is_integer(*request.dtype)) {
    return request.dtype == c10::kUInt64 ? c10::kUInt64 : c10::kLong;
  }
  if (const ScalarType sampled = leaf.sample_type;
      sampled != ScalarType::Undefined && sampled != leaf.element.type) {
    const bool shows_rounding =
        c10::isFloatingType(sampled) && !leaf.is_weakly_typed &&
        (request.finds_categories ||
         request.dtype.value_or(request.float_dtype.value_or(sampled)) != sampled);
    return request.normalises || shows_rounding ? std::optional(sampled) : std::nullopt;
  }
  // Among categories, an unlisted NaN is a null anyway.
  const bool may_hide_nulls = leaf.nan_is_missing && request.fills_nulls &&
                              !request.finds_categories && c10::isFloatingType(leaf.element.type);
  return may_hide_nulls ? std::optional(leaf.element.type) : std::nullopt;
}

/// Returns what keeps the new numbers alive.
Owner rewrite(Column& column, ScalarType type, const ValueRequest& request, Locator locate) {
  const Column& leaf = column.leaf();
  const bool becomes_integers = leaf.holds_decimals() && is_integer(type);
  const int64_t size = size_of(type);
  Unnested values = Unnested::to_leaf(column, locate);
  c10::DataPtr memory = Placement::allocate_bytes(values.count() * size);
  auto* const out = static_cast<std::byte*>(memory.get());
  const Decoder decoder(leaf, becomes_integers ? leaf.element.type : type);
  Validity validity;
  int64_t done = 0;
  for (const Cursor& rows : values.stretches()) {
    const bool is_null = rows.column == nullptr;
    decoder.write(is_null ? null_values(rows.count) : rows, out + done * size, size);
    const bool needs_look =
        is_null || becomes_integers || rows.column != &leaf || rows.count_nulls() > 0;
    for (int64_t i = 0; needs_look && i < rows.count; ++i) {
      if (const Cursor row = is_null ? rows : rows.resolve(rows.first + i); row.column == nullptr) {
        validity.clear(done + i, values.count());
      } else if (becomes_integers) {
        store_decimal(row, type, *request.dtype, out + (done + i) * size,
                      [&](IntArrayRef) { return values.where(done + i); });
      }
    }
    done += rows.count;
    check_signals();
  }
  if (leaf.nan_is_missing && request.fills_nulls && !becomes_integers) {
    for_each_nan({out, {done}, {size}, {type}}, [&](int64_t at) {
      validity.clear(at, done);
      return true;
    });
  }
  OwnedColumn made = std::move(values).around(type, std::move(memory), std::move(validity));
  made.column.name = column.name;
  made.column.leaf().is_weakly_typed = leaf.is_weakly_typed;
  made.column.leaf().is_inferred = leaf.is_inferred;
  column = std::move(made.column);
  return std::move(made.owner);
}

}  // namespace

void meet_request(OwnedColumn& source, const ValueRequest& request, Locator locate) {
  const auto meet = [&](Column& column, Locator locate_in_column) {
    if (const std::optional<ScalarType> type = type_to_rewrite(column.leaf(), request)) {
      Owner numbers = rewrite(column, *type, request, locate_in_column);
      source.owner = Owner(
          std::make_unique<std::pair<Owner, Owner>>(std::move(source.owner), std::move(numbers)));
    }
  };
  if (source.column.form != Column::Form::Struct) {
    return meet(source.column, locate);
  }
  for (Column& column : source.column.children) {
    meet(column, [&](IntArrayRef row) { return c10::str(locate(row), "['", column.name, "']"); });
  }
}

bool has_nan(const Block& numbers) {
  bool found = false;
  if (numbers.ndim() == 1 && c10::isFloatingType(numbers.element.type)) {
    for_each_nan(numbers, [&](int64_t) { return !(found = true); });
  }
  return found;
}

py::object decimal_at(const Cursor& leaf, int64_t row) {
  const Column& column = *leaf.column;
  const std::byte* const exact = column.heaps[leaf.chunk].front() + row * column.decimal_bytes;
  if (column.decimals == Column::Exact::Objects) {
    return hold(load<PyObject*>(exact));
  }
  py::object digits = steal_or_throw(_PyLong_FromByteArray(
      reinterpret_cast<const unsigned char*>(exact), column.decimal_bytes, /*little_endian=*/1,
      /*is_signed=*/1));
  return column.scale == 0 ? digits : upcall::scaled_decimal(digits, column.scale);
}

py::object integer_of_decimal(py::handle decimal, ScalarType type, Locator locate) {
  if (PyLong_CheckExact(decimal.ptr())) {
    return hold(decimal);
  }
  // A huge exponent is refused before it is written out.
  if (std::abs(py::float_(hold(decimal)).cast<double>()) <= 0x1p64) {
    if (py::object whole = steal_or_throw(PyNumber_Long(decimal.ptr())); whole.equal(decimal)) {
      return whole;
    }
  }
  fail(PyExc_OverflowError, "expected a decimal that ", dtype_name(type), " holds exactly at ",
       locate({}), ", but found ", brief_repr(decimal),
       "; round it first, or ask for a floating dtype");
}

}  // namespace tde
