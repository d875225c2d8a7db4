// Writing to memory that the caller owns, for copy_into() and stack(out=). Everything is checked
// before anything is written.
#pragma once

#include "assemble/nested/walk_context.h"

namespace tde {

/// Raises unless it can be written. `name` is that of the argument, for messages.
void require_writable(const Block& destination, bool read_only, const char* name);

/// The writable memory, on any device, of any object but a tensor.
ArrayView read_destination(py::handle object, const char* name);

/// The writable memory of a tensor, or no value if a write to it has to go through ATen.
std::optional<ArrayView> view_destination(py::handle tensor, const char* name);

/// Call it just before writing to `view`, which view_destination() gave for `tensor`.
void begin_writing(const at::Tensor& tensor, const ArrayView& view, const char* name);

/// A source that has passed every check, and can be written to a host destination.
class CheckedSource {
 public:
  /// `context` has Rules::Exact and the destination's dtype. It and `destination` must outlive
  /// this. If the caller has read the source as an array of the destination's shape, that is
  /// `view`.
  CheckedSource(WalkContext& context, py::handle source, std::optional<ArrayView> view,
                const Block& destination);

  /// Whether it holds tensors that only ATen can read, and so cannot be written after all.
  [[nodiscard]] bool needs_aten() const { return needs_aten_; }
  void write(Affine affine = {});

 private:
  void write_directly(const Block& block, Affine affine);

  WalkContext& context_;
  py::handle source_;
  std::optional<ArrayView> view_;
  const Block& destination_;
  bool overlaps_ = false;
  bool needs_aten_ = false;
};

}  // namespace tde
