#include "core/transfer.h"

#include "core/torch_python.h"

namespace tde {
namespace {

constexpr int64_t kBandBytes = int64_t{32} << 10;

py::object value_at(const Block& block, IntArrayRef index) {
  Source source{block.data, {}, block.element};
  for (size_t d = 0; d < index.size(); ++d) {
    source.data += index[d] * block.strides[d];
  }
  const auto read = [&]<class T>(T value) {
    const Target target{
        reinterpret_cast<std::byte*>(&value), {}, c10::CppTypeToScalarType<T>::value};
    copy::copy({}, target, source, copy::Rounding::Direct, nullptr);
    return py::cast(value);
  };
  if (!is_integer(block.element.type)) {
    return read(double{});
  }
  return block.element.type == ScalarType::UInt64 ? read(uint64_t{}) : read(int64_t{});
}

}  // namespace

copy::Range range_for(ScalarType to, Fit fit) {
  copy::Range range = copy::range_of(to);
  if (fit == Fit::LikeTorch) {
    range.lowest_real = static_cast<double>(range.lowest);
    if (!compat::truncates_before_range_check()) {
      range.highest_real = std::min(range.highest_real, static_cast<double>(range.highest));
    }
    if (range.lowest == 0 && to != ScalarType::UInt64) {
      range.lowest = -static_cast<int64_t>(range.highest);
    }
  }
  return range;
}

bool may_not_fit(ScalarType from, ScalarType to, Fit fit) {
  if (from == to) {
    return false;
  }
  if (c10::isComplexType(from)) {
    return !c10::isComplexType(to);
  }
  return is_integer(to) && !range_for(to, fit).covers(from);
}

void require_real(ScalarType from, ScalarType to, Fit fit, Locator locate) {
  if (!c10::isComplexType(from) || c10::isComplexType(to)) {
    return;
  }
  if (fit == Fit::Exact || is_integer(to)) {
    fail(PyExc_TypeError, "cannot store the complex values of ", locate({}), " as ", dtype_name(to),
         "; take .real or abs() first");
  }
  if (to != ScalarType::Bool) {
    TORCH_WARN("Storing complex values as ", dtype_name(to), " discards the imaginary part");
  }
}

void require_fit(const ArrayView& view, ScalarType to, Fit fit, Locator locate) {
  if (!may_not_fit(view.element.type, to, fit) || (fit == Fit::LikeTorch && view.empty())) {
    return;
  }
  require_real(view.element.type, to, fit, locate);
  const auto check = [&](const Block& block, int64_t row, std::optional<int64_t> column) {
    if (!is_integer(to) || !may_not_fit(block.element.type, to, fit)) {
      return;
    }
    auto index = copy::find_outside(block.shape, block.source(), range_for(to, fit), without_gil);
    if (!index) {
      return;
    }
    const py::object value = value_at(block, *index);
    if (row != 0) {
      index->front() += row;
    }
    if (column) {
      index->push_back(*column);
    }
    raise_misfit(value, to, fit, locate(*index));
  };
  if (view.parts.empty()) {
    check(view, 0, std::nullopt);
  }
  for (const Part& part : view.parts) {
    check(part.block, part.row, part.column);
  }
}

void raise_misfit(py::handle value, ScalarType to, Fit fit, const std::string& where) {
  int beyond_int64 = 0;
  std::string text;
  if (PyLong_Check(value.ptr())) {
    PyLong_AsLongLongAndOverflow(value.ptr(), &beyond_int64);
    const auto bits = value.attr("bit_length")().cast<int64_t>();
    text = bits > 256 ? c10::str("an integer of ", bits, " bits") : "";  // str() has a limit.
  }
  PyObject* type = PyExc_OverflowError;
  if (fit == Fit::LikeTorch && to != ScalarType::UInt64) {
    type = beyond_int64 != 0 ? PyExc_ValueError : PyExc_RuntimeError;
  }
  const copy::Range range = copy::range_of(to);
  fail(type, "expected a value that ", dtype_name(to), " holds without overflow (", range.lowest,
       " to ", range.highest, ") at ", where, ", but found ",
       text.empty() ? std::string(py::str(value)) : text);
}

void transfer(const ArrayView& view, const Target& to, copy::Rounding rounding) {
  if (view.parts.empty()) {
    copy::copy(view.shape, to, view.source(), rounding, without_gil);
    return;
  }
  copy::Batch batch(rounding);
  const auto add = [&](const Part& part, int64_t first, int64_t rows) {
    Dims shape = part.block.shape;
    shape[0] = rows;
    Source source = part.block.source();
    if (source.element.encoding == Encoding::Bits) {
      source.element.detail += first * source.strides[0];
    } else {
      source.data += first * source.strides[0];
    }
    Target place{to.data + (part.row + first) * to.strides[0], to.strides, to.type};
    if (part.column) {
      place = {place.data + *part.column * to.strides[1], to.strides.slice(0, 1), to.type};
    }
    batch.add(shape, place, source);
    if (batch.full()) {
      batch.run(without_gil);
    }
  };
  // Into a row-major target, a table's columns take turns on a band of rows that stays in cache.
  const bool in_bands =
      view.parts.front().column && std::abs(to.strides[0]) > std::abs(to.strides[1]);
  const int64_t band =
      in_bands ? std::max<int64_t>(256, kBandBytes / std::abs(to.strides[0])) : kMaxBytes;
  for (auto chunk = view.parts.begin(); chunk != view.parts.end();) {
    const auto end = std::find_if(chunk, view.parts.end(),
                                  [&](const Part& part) { return part.row != chunk->row; });
    const int64_t rows = chunk->block.shape[0];
    for (int64_t first = 0; first < rows; first += band) {
      std::for_each(chunk, end,
                    [&](const Part& part) { add(part, first, std::min(band, rows - first)); });
    }
    chunk = end;
  }
  batch.run(without_gil);
}

}  // namespace tde
