#include "assemble/drop_in/tensor_dataset.h"

#include <map>
#include <span>

#include "assemble/drop_in/default_collate.h"
#include "copy/gather.h"
#include "core/memory/placement.h"
#include "sources/protocols/tensor.h"

namespace tde {
namespace {

/// Whether torch.stack makes of its rows just a contiguous copy of their values.
bool stacks_plainly(py::handle object) {
  if (!is_tensor(object) || !is_only_values(object)) {
    return false;
  }
  const at::Tensor& tensor = unpack_tensor(object);
  return tensor.dim() > 0 && tensor.size(0) > 0 && is_number_type(tensor.scalar_type()) &&
         (tensor.dim() < 5 ||
          tensor.select(0, 0).suggest_memory_format() == c10::MemoryFormat::Contiguous);
}

/// No value unless it is a list of ints, each of which fits.
std::optional<std::vector<int64_t>> plain_integers(py::handle list) {
  if (!PyList_CheckExact(list.ptr())) {
    return std::nullopt;
  }
  std::vector<int64_t> values(PyList_GET_SIZE(list.ptr()));
  for (size_t i = 0; i < values.size(); ++i) {
    PyObject* const item = PyList_GET_ITEM(list.ptr(), i);
    int overflow = PyLong_CheckExact(item) ? 0 : 1;
    values[i] = overflow == 0 ? PyLong_AsLongLongAndOverflow(item, &overflow) : 0;
    if (overflow != 0) {
      return std::nullopt;
    }
  }
  return values;
}

struct TensorPiece {
  py::tuple tensors;
  std::vector<int64_t> rows;
  std::vector<int64_t> places;
};

bool have_like_rows(const Block& one, const Block& other) {
  return one.element == other.element &&
         IntArrayRef(one.shape).slice(1) == IntArrayRef(other.shape).slice(1) &&
         IntArrayRef(one.strides).slice(1) == IntArrayRef(other.strides).slice(1);
}

/// Undefined if torch is to make it. Every row is found by its distance in bytes from the first
/// piece's tensor, so that one gather serves all the pieces.
at::Tensor gather_column(const std::vector<TensorPiece>& pieces, size_t column, int64_t count) {
  std::vector<ArrayView> sources;
  std::vector<int64_t> distances(count);
  for (const auto& [tensors, rows, places] : pieces) {
    if (!stacks_plainly(tensors[column])) {
      return {};
    }
    const ArrayView& source = sources.emplace_back(view_tensor(unpack_tensor(tensors[column])));
    if (!have_like_rows(source, sources[0])) {
      return {};
    }
    const int64_t length = source.shape[0];
    const int64_t start =
        reinterpret_cast<intptr_t>(source.data) - reinterpret_cast<intptr_t>(sources[0].data);
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] < -length || rows[i] >= length) {
        return {};
      }
      distances.at(places.empty() ? i : places.at(i)) =
          start + (rows[i] < 0 ? rows[i] + length : rows[i]) * source.strides[0];
    }
  }
  Block all = sources[0];
  all.shape[0] = count;
  all.strides[0] = 1;
  const bool is_for_parent = PlaceOptions().memory() == Placement::Memory::Segment;
  const Placement placement =
      is_for_parent ? PlaceOptions().from(c10::kCPU) : placement_of_collated(c10::kCPU);
  at::Tensor result = placement.allocate(all.shape, all.element.type);
  copy::gather(all.shape, target_of(block_of(result, /*for_writing=*/true)), all.input(),
               distances.data(), without_gil);
  return placement.deliver(std::move(result));
}

}  // namespace

py::object gather_tensors(py::handle pieces) {
  std::vector<TensorPiece> read;
  int64_t count = 0;
  for (const py::handle piece : pieces) {
    const py::object tensors = piece[py::int_(0)];
    std::optional<std::vector<int64_t>> rows = plain_integers(py::object(piece[py::int_(1)]));
    if (!rows || !PyTuple_CheckExact(tensors.ptr()) ||
        (!read.empty() && py::len(tensors) != read[0].tensors.size())) {
      return py::none();
    }
    count += std::ssize(*rows);
    read.push_back(
        {tensors, std::move(*rows),
         plain_integers(py::object(piece[py::int_(2)])).value_or(std::vector<int64_t>())});
  }
  if (count == 0 || read[0].tensors.empty()) {
    return py::none();
  }
  py::list batch;
  for (size_t column = 0; column < read[0].tensors.size(); ++column) {
    at::Tensor gathered = gather_column(read, column, count);
    if (!gathered.defined()) {
      return py::none();
    }
    batch.append(wrap_tensor(std::move(gathered)));
  }
  return batch;
}

py::object take_items(py::handle list, py::handle rows) {
  const std::optional<std::vector<int64_t>> numbers = plain_integers(rows);
  py::list taken(numbers ? numbers->size() : 0);
  const int64_t length = PyList_CheckExact(list.ptr()) ? PyList_GET_SIZE(list.ptr()) : 0;
  if (!numbers ||
      std::ranges::any_of(*numbers, [&](int64_t row) { return row < -length || row >= length; })) {
    return py::none();
  }
  // In a loop this short, the processor waits for many of the scattered objects at once.
  for (size_t i = 0; i < numbers->size(); ++i) {
    const int64_t row = (*numbers)[i];
    PyList_SET_ITEM(taken.ptr(), i,
                    Py_NewRef(PyList_GET_ITEM(list.ptr(), row < 0 ? row + length : row)));
  }
  return taken;
}

py::object split_rows(py::handle ends, py::handle rows, py::handle places) {
  const std::optional<std::vector<int64_t>> numbers = plain_integers(rows);
  if (!numbers || !PyList_CheckExact(ends.ptr())) {
    return py::none();
  }
  // Only the ends that a search comes upon are read, so that a batch does not pay for every part.
  const std::span bounds(PySequence_Fast_ITEMS(ends.ptr()), PyList_GET_SIZE(ends.ptr()));
  bool is_plain = true;
  const auto end_of = [&](PyObject* end) -> int64_t {
    int overflow = PyLong_CheckExact(end) ? 0 : 1;
    const int64_t value = overflow == 0 ? PyLong_AsLongLongAndOverflow(end, &overflow) : 0;
    is_plain = is_plain && overflow == 0;
    return value;
  };
  std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> by_part;
  for (int64_t i = 0; i < std::ssize(*numbers); ++i) {
    const int64_t row = (*numbers)[i];
    const int64_t part = std::ranges::upper_bound(bounds, row, {}, end_of) - bounds.begin();
    if (!is_plain || row < 0 || part == std::ssize(bounds)) {
      return py::none();
    }
    by_part[part].emplace_back(row - (part == 0 ? 0 : end_of(bounds[part - 1])), i);
  }
  const py::list outer = places.is_none() ? py::list() : py::list(hold(places));
  py::list split;
  for (const auto& [part, own] : by_part) {
    py::list own_rows(own.size());
    py::list own_places(own.size());
    for (size_t i = 0; i < own.size(); ++i) {
      const auto [row, at] = own[i];
      PyList_SET_ITEM(own_rows.ptr(), i, py::int_(row).release().ptr());
      py::object place = places.is_none() ? py::object(py::int_(at)) : py::object(outer[at]);
      PyList_SET_ITEM(own_places.ptr(), i, place.release().ptr());
    }
    split.append(py::make_tuple(part, own_rows, own_places));
  }
  return split;
}

}  // namespace tde
