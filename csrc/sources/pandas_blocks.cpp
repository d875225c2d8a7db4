#include "sources/pandas_blocks.h"

#include "sources/classify.h"
#include "sources/numpy.h"

namespace tde {
namespace {

bool view_exact_ndarray(py::handle array, int64_t ndim, ArrayView& view) {
  return array && classify(array).kind == Kind::NdArray && is_exact_ndarray(array) &&
         view_ndarray(array, view) && view.ndim() == ndim;
}

bool view_positions(py::handle array, ArrayView& view) {
  return view_exact_ndarray(array, 1, view) && view.element == Element{ScalarType::Long};
}

}  // namespace

std::optional<FrameBlocks> FrameBlocks::of(py::handle frame) {
  static Imported frame_class("pandas", "DataFrame");
  static PyObject* const manager_name = intern("_mgr");
  static PyObject* const blocks_name = intern("blocks");
  static PyObject* const values_name = intern("values");
  if (!py::type::handle_of(frame).is(frame_class.get())) {
    return std::nullopt;
  }
  FrameBlocks found;
  found.manager_ = optional_attribute(frame, manager_name);
  const py::object blocks =
      found.manager_ ? optional_attribute(found.manager_, blocks_name) : py::object();
  if (!blocks || !PyTuple_Check(blocks.ptr())) {
    return std::nullopt;
  }
  for (const py::handle block : blocks) {
    const py::object values = optional_attribute(block, values_name);
    if (!values) {
      return std::nullopt;
    }
    found.arrays_.append(values);
  }
  return found;
}

py::list FrameBlocks::dtypes() const {
  static PyObject* const dtype_name = intern("dtype");
  py::list dtypes;
  for (const py::handle array : arrays_) {
    dtypes.append(array.attr(dtype_name));
  }
  return dtypes;
}

std::optional<std::vector<FrameBlocks::Run>> FrameBlocks::runs() const {
  static PyObject* const blocks_name = intern("blknos");
  static PyObject* const rows_name = intern("blklocs");
  const py::object block_array = optional_attribute(manager_, blocks_name);
  const py::object row_array = optional_attribute(manager_, rows_name);
  ArrayView blocks;
  ArrayView rows;
  if (!view_positions(block_array, blocks) || !view_positions(row_array, rows) ||
      blocks.shape != rows.shape) {
    return std::nullopt;
  }
  std::vector<Run> runs;
  const int64_t columns = blocks.shape[0];
  const auto block_at = [&](int64_t at) {
    return load<int64_t>(blocks.data + at * blocks.strides[0]);
  };
  const auto row_at = [&](int64_t at) { return load<int64_t>(rows.data + at * rows.strides[0]); };
  for (int64_t at = 0; at < columns;) {
    Run run{block_at(at), row_at(at), 1};
    if (run.block < 0 || run.block >= PyList_GET_SIZE(arrays_.ptr()) || run.first < 0 ||
        run.first > kMaxBytes) {
      return std::nullopt;
    }
    for (++at; at < columns && block_at(at) == run.block && row_at(at) == run.first + run.count;
         ++at) {
      ++run.count;
    }
    runs.push_back(run);
  }
  return runs;
}

std::optional<Block> FrameBlocks::numbers_of(const Run& run, int64_t rows) const {
  ArrayView view;
  if (!view_exact_ndarray(PyList_GET_ITEM(arrays_.ptr(), run.block), 2, view) ||
      view.shape[1] != rows || run.first + run.count > view.shape[0]) {
    return std::nullopt;
  }
  return std::move(static_cast<Block&>(view));
}

}  // namespace tde
