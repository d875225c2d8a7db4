#include "assemble/drop_in/tensor_dataset.h"

#include "assemble/drop_in/default_collate.h"
#include "copy/gather.h"
#include "core/memory/placement.h"
#include "runtime/modes.h"
#include "sources/dataset/indices.h"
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

}  // namespace

py::object gather_tensors(py::handle tensors, py::handle indices) {
  const auto is_int = [](py::handle index) { return PyLong_CheckExact(index.ptr()); };
  if (at::impl::torch_function_mode_enabled() || !is_plain_eager() ||
      !PyTuple_CheckExact(tensors.ptr()) || PyTuple_GET_SIZE(tensors.ptr()) == 0 ||
      !PyList_CheckExact(indices.ptr()) || PyList_GET_SIZE(indices.ptr()) == 0) {
    return py::none();
  }
  const py::tuple columns(hold(tensors));
  const py::list numbers(hold(indices));
  if (!std::all_of(columns.begin(), columns.end(), stacks_plainly) ||
      !std::all_of(numbers.begin(), numbers.end(), is_int)) {
    return py::none();
  }
  const Placement placement = placement_of_collated(c10::kCPU);
  std::optional<Selection> rows;
  py::list batch;
  for (const py::handle column : columns) {
    const ArrayView source = view_tensor(unpack_tensor(column));
    if (!rows || rows->source_rows() != source.shape[0]) {
      try {
        rows = read_indices(indices, source.shape[0]).rows;
      } catch (const py::error_already_set& error) {
        if (!error.matches(PyExc_IndexError)) {
          throw;
        }
        return py::none();
      }
    }
    Dims shape = source.shape;
    shape[0] = rows->count();
    at::Tensor result = placement.allocate(shape, source.element.type);
    copy::gather(shape, target_of(block_of(result, /*for_writing=*/true)), source.input(),
                 rows->rows().data(), without_gil);
    batch.append(wrap_tensor(placement.deliver(std::move(result))));
  }
  return batch;
}

}  // namespace tde
