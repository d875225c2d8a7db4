#include "assemble/row_writer.h"

#include "core/transfer.h"
#include "sources/numpy.h"
#include "sources/tensor.h"

namespace tde {

void RowWriter::aim(const Block& block) {
  data_ = block.empty() ? nullptr : block.data;
  strides_ = block.strides;
  data_if_like_model_ = nullptr;
}

Target RowWriter::target(IntArrayRef at) {
  return {address(at), IntArrayRef(strides_).slice(at.size()), type_,
          rounds_through_double(rules_)};
}

void RowWriter::store_number(py::handle number, IntArrayRef at, Locator locate) {
  flush();
  scalars_.store(number, address(at), locate);
}

void RowWriter::store_range(int64_t first, int64_t step, int64_t count, IntArrayRef at) {
  const int64_t from_stride = sizeof(int64_t);
  const int64_t to_stride = this->step(at);
  std::array<int64_t, 1024> values;
  for (int64_t done = 0; done < count && is_aimed(); done += std::ssize(values)) {
    const int64_t length = std::min(count - done, std::ssize(values));
    for (int64_t i = 0; i < length; ++i) {
      values[i] = first + (done + i) * step;
    }
    // They stand for Python ints, which are rounded twice under any rules.
    copy::copy(length, {address(at) + done * to_stride, to_stride, type_, /*through_double=*/true},
               {reinterpret_cast<std::byte*>(values.data()), from_stride, {ScalarType::Long}},
               nullptr);
  }
}

void RowWriter::store_array(const ArrayView& view, IntArrayRef at) {
  if (is_aimed()) {
    transfer(view, target(at));
  }
}

void RowWriter::queue_array(py::handle holder, Kind kind, const Block& block, IntArrayRef at) {
  if (!is_aimed()) {
    return;
  }
  if (batch_.full()) {
    flush();
  }
  batch_.add(block.shape, target(at), block.input());
  queued_.push_back(hold(holder));
  data_if_like_model_ = nullptr;
  if (kind != Kind::NumPyScalar && !may_not_fit(block.element.type, type_, rules_)) {
    data_if_like_model_ = kind == Kind::Tensor ? data_if_like_tensor : data_if_like_ndarray;
    model_depth_ = at.size();
  }
}

int64_t RowWriter::queue_alike(PyObject* const* items, int64_t count, IntArrayRef at) {
  if (data_if_like_model_ == nullptr || at.size() != model_depth_) {
    return 0;
  }
  const py::handle model = queued_.back();
  std::byte* const out = address(at);
  const int64_t distance = step(at);
  int64_t done = 0;
  for (; done < count && !batch_.full() && Py_TYPE(items[done]) == Py_TYPE(model.ptr()); ++done) {
    const std::byte* data = data_if_like_model_(model, items[done]);
    if (data == nullptr) {
      break;
    }
    batch_.add_like_last(out + done * distance, data);
    queued_.push_back(hold(items[done]));
  }
  return done;
}

void RowWriter::flush() {
  data_if_like_model_ = nullptr;
  if (!queued_.empty()) {
    batch_.run(without_gil);
    queued_.clear();
  }
}

}  // namespace tde
