// The walk over nested sequences.
//
// The shape and a first guess at the dtype come from following item 0 down (discover). The result
// is then allocated, and one pass both checks the data against that shape and writes it. Runs of
// exact Python numbers are stored by a tight loop; ndarrays and tensors are queued and copied in
// bulk; any other array is read through its protocol, once per object.
//
// If an item needs a wider dtype than the guess, the pass stops writing and only infers, and a
// second pass writes. Arrays are not asked twice: each is kept, or, if the first pass stored it
// without loss, read back from there.
//
// User code can run at almost any item, and can change any list. So a list's length and item
// pointer are fetched again after every step that might have run some, each item is held while it
// is visited, and queued copies are made before user code gets its turn.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <unordered_map>

#include "sources/read.h"
#include "sources/scalars.h"

namespace tde {

enum class Style : uint8_t {
  Construct,  ///< torch.tensor's rules and errors.
  Collate,    ///< torch.stack's: each array keeps its own shape and dtype.
  Fill,       ///< copy_into's: the shape and dtype are given, and values must fit exactly.
};

enum class Pass : uint8_t {
  Infer,  ///< Checks the structure and finds the dtype.
  Check,  ///< Checks the values too.
  Write,
};

/// Thrown for a SymInt or SymFloat, which only torch's own constructors can guard on.
struct SymbolicValue : std::exception {
  [[nodiscard]] const char* what() const noexcept override {
    return "a symbolic number has no dtype or value of its own";
  }
};

/// A tensor that must reach the result through ATen, because it is traced or on a device.
struct Hole {
  int64_t first;  ///< In elements of the flattened result.
  py::object tensor;
};

class Walker {
 public:
  /// `locate` must outlive the walker. With no `dtype`, it is inferred.
  Walker(py::handle root, Style style, std::optional<ScalarType> dtype, Locator locate);

  /// Supplies the reading of an object that has already been read.
  void remember(py::handle object, Reading reading);

  /// Finds shape() and a first type(), and returns the device of the first array, if there is one.
  std::optional<c10::Device> discover();
  /// In place of discover(), when the shape is known.
  void expect(IntArrayRef shape) { shape_ = Dims(shape); }

  /// Leaves holes for the tensors that are on a device, and does not bring them to the host.
  void keep_device_tensors() { keeps_device_tensors_ = true; }
  /// Leaves bare capsules usable. Only Pass::Infer may follow.
  void spare_capsules() { spares_capsules_ = true; }
  /// Calls `observe` with every host array visited.
  void watch_arrays(std::function<void(const ArrayView&)> observe) {
    observe_ = std::move(observe);
  }

  /// `data` and `strides` are needed for Pass::Write alone. Returns false if a write stopped
  /// because the dtype was not settled; then write again, keeping the first target alive.
  bool walk(Pass pass, std::byte* data = nullptr, IntArrayRef strides = {});

  [[nodiscard]] const Dims& shape() const { return shape_; }
  [[nodiscard]] ScalarType type() const { return type_; }
  [[nodiscard]] bool reads_back() const { return reads_back_; }
  /// Whether a sequence's own Python code yielded items, which it may compute from any memory.
  [[nodiscard]] bool met_lazy_sequence() const { return met_lazy_sequence_; }
  std::vector<Hole>& holes() { return holes_; }

 private:
  /// What is known of an object that was read through a protocol.
  struct Known {
    py::object object;                 ///< Held, so that its address is not reused.
    std::unique_ptr<Reading> reading;  ///< Null once its values are at `stored`.
    std::byte* stored = nullptr;
    size_t depth = 0;
    ScalarType stored_type = ScalarType::Undefined;
  };

  // walker_shape.cpp: discovery, and the errors for data of another shape.
  py::object first_item(py::handle sequence);
  std::optional<c10::Device> end_with_array(IntArrayRef shape, ScalarType type, c10::Device device);
  void require_sequence(py::handle object, int64_t length, size_t depth);
  void require_scalar(py::handle object, size_t depth);
  void require_shape(Dims& shape, Kind kind, size_t depth);
  void refuse_runaway(py::handle object, size_t depth);
  [[noreturn]] void refuse_string(py::handle object, size_t depth, PyObject* error);
  [[noreturn]] void mismatch(size_t depth, PyObject* error, const std::string& found);
  [[nodiscard]] std::string where(size_t depth, IntArrayRef inner = {}) const;

  // walker.cpp
  void visit(py::handle object, size_t depth, std::byte* out);
  void visit_list(py::handle list, size_t depth, std::byte* out);
  void visit_range(py::handle range, size_t depth, std::byte* out);
  void visit_iterable(py::handle iterable, size_t depth, std::byte* out);
  void visit_number(py::handle number, Kind kind, size_t depth, std::byte* out);
  void visit_unknown(py::handle object, size_t depth, std::byte* out);
  void note(ScalarType type);
  bool already_checked(py::handle sequence, size_t depth);
  void tick(int64_t work);

  // walker_arrays.cpp
  void visit_tensor(py::handle object, size_t depth, std::byte* out);
  void visit_masked(py::handle object, const Traits& traits, size_t depth, std::byte* out);
  void visit_foreign(py::handle object, const Traits& traits, size_t depth, std::byte* out);
  Known& recall(py::handle object, const Traits& traits);
  bool admit(ArrayView& view, Kind kind, size_t depth);
  void enqueue(py::handle object, ArrayView& view, Kind kind, size_t depth, std::byte* out);
  int64_t enqueue_alike(PyObject* const* items, int64_t count, size_t depth, std::byte* out,
                        int64_t step);
  void flush();
  [[nodiscard]] Target target(size_t depth, std::byte* out) const;

  py::handle root_;
  Style style_;
  Fit fit_;
  copy::Rounding rounding_;
  Locator locate_;
  bool dtype_given_;
  bool inferring_;  ///< type_ may still widen.
  ScalarType type_;
  KindSet noted_kinds_;  ///< The Python numbers that are known not to widen type_.
  bool keeps_device_tensors_ = false;
  bool spares_capsules_ = false;
  bool reads_back_ = false;
  bool met_lazy_sequence_ = false;
  std::function<void(const ArrayView&)> observe_;

  Pass pass_ = Pass::Infer;
  Dims shape_;
  Dims strides_;
  Dims index_;
  std::byte* data_ = nullptr;
  ScalarStore scalars_;
  int64_t work_until_signals_ = 0;

  copy::Batch batch_;
  std::vector<py::object> queued_;
  /// Set while the last of `queued_` can stand for any array of its layout at `model_depth_`.
  const std::byte* (*data_if_like_model_)(py::handle, py::handle) = nullptr;
  size_t model_depth_ = 0;
  std::vector<Hole> holes_;
  std::unordered_map<PyObject*, Known> known_;
  /// With no allocation to bound the work, repeated references could describe an endless walk.
  bool skips_repeats_ = false;
  std::map<std::pair<PyObject*, size_t>, py::object> checked_;
};

}  // namespace tde
