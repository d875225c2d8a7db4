// Writing to memory that the caller owns, for copy_into() and stack(out=). Everything is checked
// before anything is written, and the destination again before each write, as reading a source can
// run code that resizes it.
#pragma once

#include "assemble/nested/dense.h"

namespace tde {

/// Raises unless it can be written. `name` is that of the argument, for messages.
void require_writable(const Block& destination, bool read_only, const char* name);

class Destination {
 public:
  /// The memory, on any device, of any object but a tensor. The object must outlive the result.
  static Destination of_array(py::handle object, const char* name);
  /// No value if a write to the tensor has to go through ATen.
  static std::optional<Destination> of_tensor(py::handle tensor, const char* name);
  /// For memory that the caller has just allocated.
  explicit Destination(ArrayView view, const char* name = "")
      : view(std::move(view)), name_(name) {}

  // These two need a host destination, whose shape is the source's once it is rendered.
  /// The values of `source` are known to fit.
  void write_array(const ArrayView& source, const Rendering& rendering = {}) const;
  /// `context` has Rules::Exact and the destination's dtype. Returns false, having written nothing,
  /// if `source` holds tensors that only ATen can read.
  bool write_nested(WalkContext& context, py::handle source, const Rendering& rendering = {}) const;

  [[nodiscard]] bool is_tensor() const { return tensor_.defined(); }

  ArrayView view;

 private:
  [[nodiscard]] bool has_moved() const;
  void require_unmoved() const;
  void begin_writing() const;
  /// Whether a source may show these bytes through a second mapping of their file.
  [[nodiscard]] bool may_show_elsewhere() const;
  /// Has `fill` write a temporary, and then copies that here.
  void write_by_way_of_copy(c10::function_ref<void(const Block&)> fill) const;
  [[nodiscard]] bool is_encoded() const;
  void toggle_encoding() const;

  const char* name_;
  at::Tensor tensor_;
  size_t storage_bytes_ = 0;
  py::handle ndarray_;
};

}  // namespace tde
