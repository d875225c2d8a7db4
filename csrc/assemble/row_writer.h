// Stores the numbers and arrays that a walk finds in one row, at their places in a block of memory.
//
// A row is any source of a known shape, and the block has any strides: the whole of a dense result,
// a caller's buffer, or one row's corner of a larger result. One writer can be aimed at row after
// row, and its queue of copies then spans them all. `at` is always an item's indices in the row.
#pragma once

#include "assemble/scalars.h"
#include "copy/engine.h"

namespace tde {

/// A tensor whose values cannot be read here, because it is traced or is to stay on its device.
/// Its place in the block is left unwritten, for the caller to fill through ATen.
struct DeferredTensor {
  int64_t first;  ///< Its place, in elements from the start of the block.
  py::object tensor;
};

class RowWriter {
 public:
  /// Until it is aimed, a writer checks the values that it is given, and stores none.
  RowWriter(ScalarType type, Rules rules) : type_(type), rules_(rules), scalars_(type, rules) {}

  /// `block` has the writer's dtype, and must stay valid until flush().
  void aim(const Block& block);
  /// Says that the block is all of a new row-major result, which is bound for `device`. Values can
  /// then be read back from it, and tensors can be left on a device.
  void set_dense_result(c10::Device device) { result_device_ = device; }

  [[nodiscard]] bool is_aimed() const { return data_ != nullptr; }
  [[nodiscard]] bool is_dense_result() const { return result_device_.has_value(); }
  /// Whether a device tensor would only be sent back to a device if it were brought to the host.
  [[nodiscard]] bool leaves_host() const { return result_device_ && !result_device_->is_cpu(); }
  [[nodiscard]] std::byte* address(IntArrayRef at) {
    return is_aimed() ? data_ + offset(at) : discarded_.data();
  }

  /// Stores the leading items as ScalarStore::store_run() does, the first of them at `at`.
  int64_t store_numbers(PyObject* const* items, int64_t count, KindSet kinds, IntArrayRef at) {
    return scalars_.store_run(items, count, kinds, address(at), step(at));
  }
  /// Stores any number, or raises. It may run Python code.
  void store_number(py::handle number, IntArrayRef at, Locator locate);
  /// Stores `count` integers that are `step` apart and known to fit, the first of them at `at`.
  void store_range(int64_t first, int64_t step, int64_t count, IntArrayRef at);

  /// Copies an array now. Its values have been checked.
  void store_array(const ArrayView& view, IntArrayRef at);
  /// As store_array(), but the copy waits for flush(), so that threads can share many small ones.
  /// `holder` keeps the memory alive, and is of the given `kind`.
  void queue_array(py::handle holder, Kind kind, const Block& block, IntArrayRef at);
  /// Queues the leading items that are laid out like the last array queued, and so need no checks
  /// of their own, the first of them at `at`. Returns how many. No Python code runs.
  int64_t queue_alike(PyObject* const* items, int64_t count, IntArrayRef at);
  /// Makes the queued copies. Call it at the end, and before any Python code can change their
  /// sources.
  void flush();

  void defer(py::handle tensor, IntArrayRef at) {
    deferred_.push_back({offset(at) / size_of(type_), hold(tensor)});
  }
  [[nodiscard]] const std::vector<DeferredTensor>& deferred() const { return deferred_; }

 private:
  [[nodiscard]] int64_t offset(IntArrayRef at) const {
    int64_t bytes = 0;
    for (size_t d = 0; is_aimed() && d < at.size(); ++d) {
      bytes += at[d] * strides_[d];
    }
    return bytes;
  }
  /// The distance from the item at `at` to the next one of its sequence.
  [[nodiscard]] int64_t step(IntArrayRef at) const {
    return is_aimed() && !at.empty() ? strides_[at.size() - 1] : 0;
  }
  [[nodiscard]] Target target(IntArrayRef at);

  ScalarType type_;
  Rules rules_;
  ScalarStore scalars_;
  std::byte* data_ = nullptr;
  Dims strides_;
  std::optional<c10::Device> result_device_;
  std::array<std::byte, sizeof(c10::complex<double>)> discarded_{};

  copy::Batch batch_;
  std::vector<py::object> queued_;
  /// Set while the last of `queued_` can stand for any array of its layout at `model_depth_`.
  const std::byte* (*data_if_like_model_)(py::handle, py::handle) = nullptr;
  size_t model_depth_ = 0;
  std::vector<DeferredTensor> deferred_;
};

}  // namespace tde
