// Stores the numbers and arrays that a walk finds in one row, at their places in a block of memory.
//
// A row is any source of a known shape, and the block has any strides: the whole of a dense result,
// a caller's buffer, or one row's corner of a larger result. One writer can be aimed at row after
// row, and its queue of copies then spans them all. `at` is always an item's indices in the row.
#pragma once

#include "assemble/nested/python_numbers.h"
#include "assemble/nested/source_cache.h"
#include "copy/engine.h"

namespace tde {

/// A tensor whose values cannot be read here, because it is traced or is to stay on its device.
/// Its place in the block is left unwritten, for the caller to fill through ATen. The place is null
/// if the block is empty.
struct DeferredTensor {
  const std::byte* place;
  py::object tensor;
};

class RowWriter {
 public:
  /// Until it is aimed, a writer checks the values that it is given, and stores none.
  RowWriter(ScalarType type, Rules rules) : type_(type), rules_(rules), numbers_(type, rules) {}

  /// `block` has the writer's dtype, and must stay valid until flush().
  /// An `affine` is applied to every value, and its axis is one of the block's.
  void aim(const Block& block, Affine affine = {}) {
    aim(block.empty() ? nullptr : block.data, block.strides, affine);
  }
  /// The same for a block given by its parts. `data` is null if it is empty.
  void aim(std::byte* data, IntArrayRef strides, Affine affine = {});
  /// Says that what it is aimed at lies in `result`, a new tensor that is bound for `device`.
  void set_result(const at::Tensor& result, c10::Device device) {
    result_ = &result;
    leaves_host_ = !device.is_cpu();
  }
  /// Says that the row is all of that result, so that values can be read back from it.
  void allow_reading_back() { reads_back_ = true; }
  /// For memory that the user's code can free: `guard` raises if it has, and precedes every write.
  void set_guard(c10::function_ref<void()> guard) { guard_ = guard; }

  [[nodiscard]] bool normalises() const { return bool(affine_); }
  [[nodiscard]] bool is_aimed() const { return data_ != nullptr; }
  /// The result as a stand-in for the sources written to it, or null if it cannot be one.
  [[nodiscard]] const std::shared_ptr<const StandIn>& stand_in();
  /// Whether a device tensor would only be sent back to a device if it were brought to the host.
  [[nodiscard]] bool leaves_host() const { return leaves_host_; }
  [[nodiscard]] std::byte* address(IntArrayRef at) {
    if (guard_) {
      guard_();
    }
    return is_aimed() ? data_ + offset(at) : discarded_.data();
  }

  /// Stores the leading items as NumberStore::store_run() does, the first of them at `at`.
  int64_t store_numbers(PyObject* const* items, int64_t count, KindSet kinds, IntArrayRef at) {
    if (affine_) {
      return normalise_numbers(items, count, kinds, at);
    }
    return count >= kLeastSharedRun && is_aimed()
               ? share_numbers(items, count, kinds, at)
               : numbers_.store_run(items, count, kinds, address(at), step(at));
  }
  /// Stores any number, or raises. It may run Python code.
  void store_number(py::handle number, IntArrayRef at, Locator locate);
  /// Stores `count` integers that are `step` apart and known to fit, the first of them at `at`.
  void store_range(int64_t first, int64_t step, int64_t count, IntArrayRef at);

  /// Copies an array now. Its values have been checked.
  void store_array(const ArrayView& view, IntArrayRef at);
  /// As store_array(), but the copy waits for flush(), so that threads can share many small ones.
  /// `array` is of the given `kind`. It keeps the memory alive, unless it is a tensor, which can be
  /// pointed elsewhere, and so needs an `owner` too.
  void queue_array(py::handle array, Kind kind, const Block& block, IntArrayRef at,
                   Owner owner = {});
  /// As queue_array(), for a view that is_free_to_read_again() from `producer`.
  void queue_view(py::handle producer, ArrayView&& view, IntArrayRef at, Locator locate);
  /// Queues the leading items that are laid out like the last array queued, and so need no checks
  /// of their own, the first of them at `at`. Returns how many. No Python code runs.
  int64_t queue_alike(PyObject* const* items, int64_t count, IntArrayRef at);
  /// Makes the queued copies. Call it at the end, and before any Python code can change their
  /// sources.
  void flush();
  /// As flush(), before `producer` is read. The views of other objects of its class stay queued, so
  /// that threads can share a batch of images: no code can free their memory.
  void flush_before_reading(py::handle producer) {
    if (Py_TYPE(producer.ptr()) != queued_class_) {
      flush();
    }
  }

  void defer(py::handle tensor, IntArrayRef at) {
    deferred_.push_back({is_aimed() ? address(at) : nullptr, hold(tensor)});
  }
  [[nodiscard]] const std::vector<DeferredTensor>& deferred() const { return deferred_; }

 private:
  /// A shorter run of numbers is done before another thread could help.
  static constexpr int64_t kLeastSharedRun = int64_t{1} << 15;

  int64_t share_numbers(PyObject* const* items, int64_t count, KindSet kinds, IntArrayRef at);
  int64_t normalise_numbers(PyObject* const* items, int64_t count, KindSet kinds, IntArrayRef at);
  /// Stores `count` consecutive 8-byte numbers, from `skipped` items past `at` in its sequence.
  void store_values(const void* values, ScalarType type, int64_t count, IntArrayRef at,
                    int64_t skipped);
  /// Returns false if it has made the copy at once.
  bool enqueue(const Block& block, IntArrayRef at);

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
  NumberStore numbers_;
  std::byte* data_ = nullptr;
  Dims strides_;
  Affine affine_;
  bool leaves_host_ = false;
  bool reads_back_ = false;
  const at::Tensor* result_ = nullptr;
  std::shared_ptr<const StandIn> stand_in_;
  c10::function_ref<void()> guard_;
  ElementBytes discarded_{};

  copy::Batch batch_;
  copy::ComputedBatch computed_;
  std::vector<py::object> queued_;
  std::vector<Owner> owners_;
  const PyTypeObject* queued_class_ = nullptr;  ///< Set while the queue holds only views.
  /// Set while the last of `queued_` can stand for any array of its layout at `model_depth_`.
  const std::byte* (*data_if_like_model_)(py::handle, py::handle) = nullptr;
  size_t model_depth_ = 0;
  std::vector<DeferredTensor> deferred_;
};

}  // namespace tde
